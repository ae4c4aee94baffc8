"""What the user typed for the nodes: set-up lines, arguments and the pod template. Any of it may hold a secret.

So it is not stored with the results, which are handed on. For a later `--resume` or retest it is kept in a file that
only this user can read, unless a secret is recognised in it. Then it is kept nowhere, and must be given again.
"""

import contextlib
import os
import re
import secrets
import shlex
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import HIDDEN, redact, remember
from pytest_gpuaccept.runs.journal import Settings

OPTIONS = {
    "setup": "--setup",
    "site_arguments": "--site-arg",
    "pod_template": "--pod-template",
    "pytest_arguments": "pytest's arguments (after --)",
}
# These only say where and what was tested. The commands that repeat a run or drain its nodes need them.
_WHERE = re.compile(r"--(context|cluster|user|kubeconfig|namespace|partition|account|qos|reservation|gres)|-n")
_WHAT = re.compile(r"--gpuaccept-(?!export-url)[\w-]+|-k|-m|--deselect|--maxfail")
_MODULES = re.compile(r"module (load|use|purge)[\w./+ -]*")


class _Kept(msgspec.Struct):
    setup: list[str] | None = None
    site_arguments: list[str] | None = None
    pod_template: dict[str, Any] | None = None
    pytest_arguments: list[str] | None = None


def _file(name: str) -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "gpuaccept" / f"{name}.json"


def _texts(part: Any) -> Iterator[str]:
    """A list of words also as a command line, and a pod's variable as an assignment."""
    if isinstance(part, dict):
        if isinstance(part.get("value"), str):
            remember({str(part.get("name")): part["value"]})  # The API server quotes what it refuses.
            yield f"{part.get('name')}={part['value']}"
        yield from (f"{key}: {value}" for key, value in part.items() if isinstance(value, str))
        yield from (text for value in part.values() if not isinstance(value, str) for text in _texts(value))
    elif isinstance(part, list):
        yield shlex.join(each for each in part if isinstance(each, str))
        yield from (text for each in part for text in _texts(each))
    elif isinstance(part, str):
        yield part


def keep(settings: Settings) -> None:
    """Where that is not possible, a retest asks for them."""
    typed = {name: value for name in OPTIONS if (value := getattr(settings, name))}
    harmless = {name: value for name, value in typed.items() if all(redact(text) == text for text in _texts(value))}
    if not harmless and not settings.kept_as:
        return
    settings.kept_as = settings.kept_as or secrets.token_hex(16)
    with contextlib.suppress(OSError, RuntimeError):  # The second, if the user has no home folder.
        (file := _file(settings.kept_as)).parent.mkdir(0o700, parents=True, exist_ok=True)
        file.touch(0o600)
        file.write_bytes(msgspec.json.encode(harmless))


def _only(options: re.Pattern[str], words: list[str]) -> list[str]:
    """These options and their values, with all other words hidden."""
    shown = []
    for before, word in pairwise(["", *words]):
        option = word.partition("=")[0] if word.startswith("-") else before
        shown.append(redact(word) if options.fullmatch(option) else HIDDEN)
    return shown


def withheld(settings: Settings) -> Settings:
    """For the run's folder."""
    return replace(
        settings,
        setup=[redact(line) if _MODULES.fullmatch(line) else HIDDEN for line in settings.setup],
        site_arguments=_only(_WHERE, settings.site_arguments),
        pod_template={"spec": HIDDEN} if settings.pod_template else {},
        pytest_arguments=_only(_WHAT, settings.pytest_arguments),
    )


def restored(
    stored: Settings, typed: dict[str, Any], needed: Iterable[str] = OPTIONS, *, is_same_way: bool = True
) -> Settings:
    """With what was typed now, or else was kept. Raises BadInput if one that is needed is neither."""
    kept = _Kept()
    if stored.kept_as:
        with contextlib.suppress(OSError, RuntimeError, msgspec.DecodeError):
            kept = msgspec.json.decode(_file(stored.kept_as).read_bytes(), type=_Kept)
    values = {name: typed.get(name) or getattr(kept, name) or getattr(stored, name) for name in OPTIONS}
    if not is_same_way:  # What was given for sbatch means nothing to ssh.
        values["site_arguments"] = typed.get("site_arguments", [])
    elif stored.via == "kubernetes" and not any(word.startswith("--context") for word in values["site_arguments"]):
        context = [word for word in stored.site_arguments if word.startswith("--context=")]
        values["site_arguments"] = [*context, *values["site_arguments"]]
    if lacking := [OPTIONS[name] for name in needed if HIDDEN in str(values[name])]:
        raise BadInput(f"give {' and '.join(lacking)} again. What may hold a secret is not stored with a run.")
    return replace(stored, **values)

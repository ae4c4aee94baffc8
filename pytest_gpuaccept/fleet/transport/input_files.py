"""The user's own files. They are checked, and travel with each order, so that the nodes need no shared file system."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import HIDDEN, redact, redact_bytes, secret_values
from pytest_gpuaccept.core.secrets.pieces import pieces_in
from pytest_gpuaccept.core.secrets.source import secrets_of_source
from pytest_gpuaccept.core.shipped import shipped_checks
from pytest_gpuaccept.record.folder import write_whole
from pytest_gpuaccept.record.plain_files import MOST_RECORD_BYTES, is_within, plain_files, read_plain, require_plain
from pytest_gpuaccept.runs.journal import GIVEN
from pytest_gpuaccept.spec import origins, yamlfile
from pytest_gpuaccept.spec.flat import PROSE, flattened, require_flat, without_secrets
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.plan import PLANS, load_plan
from pytest_gpuaccept.spec.sku import SKUS, is_shipped
from pytest_gpuaccept.spec.sku_folder import SkuFolder, load_folder, load_sku_or_folder, yaml_files
from pytest_gpuaccept.spec.waivers import load_waivers

_MOST_BYTES = 2 << 20  # Slurm takes a job script of 4 MB.
_NOT_STORED = HIDDEN.encode()
_OF_A_FOLDER = "-folder"
SKU_FOLDER = f"{GIVEN}/sku{_OF_A_FOLDER}"
_FOLDERS = (SKU_FOLDER, f"{GIVEN}/simulated{_OF_A_FOLDER}")


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", name)[:100]


def _holds_a_secret(name: str, content: bytes) -> bool:
    """Of the site's checks and the files beside them. Without a part of it, such a file would be of no use."""
    if not name.startswith(f"{GIVEN}/checks/"):
        return False
    if name.endswith(".py"):
        with contextlib.suppress(SyntaxError, ValueError):
            source = content.decode(errors="replace")
            comments = "\n".join(re.findall(r"#.*", source))
            is_marked = bool(secrets_of_source(content)) or redact(comments, ()) != comments
            return is_marked or any(pieces_in(source, secret_values()))
    return redact_bytes(content) != content


def _says_the_same(stored: bytes | None, content: bytes) -> bool:
    """A new comment in the user's file moves its lines, and changes nothing that it demands."""
    if stored is None:
        return False
    before, now = (origins.split(each.decode("latin-1"))[0] for each in (stored, content))
    return before == now


@dataclass
class InputFiles:
    """Each method takes what the user typed, and returns what a node is told."""

    files: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "InputFiles":
        """Those of the run in this folder."""
        try:
            return cls({name: read_plain(folder / name, MOST_RECORD_BYTES) for name in plain_files(folder, [GIVEN])})
        except OSError as error:
            raise BadInput(f"{error.filename}: cannot be read: {error.strerror}") from None

    def _keep(self, kind: str, source: Path, content: str) -> str:
        name = f"{GIVEN}/{kind}/{_safe(source.stem)}.yaml"
        self.files[name] = without_secrets(content.encode(), secret_values(), PROSE)
        return name

    def plan(self, reference: str, hosts: Sequence[str], burn_in_s: float | None = None) -> str:
        plan = load_plan(reference)
        plan.verify(shipped_checks())
        plan.with_burn_in(burn_in_s)  # Only to refuse it here. The nodes get the length as an option.
        for number, stage in plan.stages:
            if strangers := stage.strangers(hosts):  # A slip would keep the stage off a node, and nobody would know.
                raise BadInput(f"{plan.tree.file}: stage {number} names {fold(strangers)}, not among the hosts.")
        return (
            reference if plan.tree.file in PLANS.files.values() else self._keep("plan", plan.tree.file, flattened(plan))
        )

    def _keep_folder(self, kind: str, folder: SkuFolder) -> str:
        """Each SKU with all that it inherits, so the files that it extends need not travel."""
        home = f"{GIVEN}/{kind}{_OF_A_FOLDER}"
        self.files = {name: content for name, content in self.files.items() if not name.startswith(f"{home}/")}
        stems = Counter(_safe(file.stem).lower() for file in folder.skus)
        for number, (file, sku) in enumerate(folder.skus.items(), 1):
            stem = file.stem if stems[_safe(file.stem).lower()] == 1 else f"{number}-{file.stem}"
            self._keep(kind + _OF_A_FOLDER, Path(f"{stem}.yaml"), flattened(sku))
        return home

    def sku(self, reference: str, kind: str = "sku") -> str:
        sku = load_sku_or_folder(reference)
        if isinstance(sku, SkuFolder):
            return self._keep_folder(kind, sku)
        assert sku.tree
        return reference if is_shipped(sku) else self._keep(kind, sku.tree.file, flattened(sku))

    def simulated(self, reference: str) -> str:
        return self.sku(reference, "simulated")

    def waivers(self, file: Path) -> str:
        listed = {f"/waivers/{n}": waiver.origin for n, waiver in enumerate(load_waivers(file))}
        content, _ = origins.split(yamlfile.content_of(file.expanduser()))
        return self._keep("waivers", file, origins.joined(content, listed))

    def checks(self, paths: Sequence[Path]) -> list[str]:
        """A file travels with the conftest.py beside it; a folder with all that is in it."""
        names = []
        for n, typed in enumerate(paths):
            path, home = typed.expanduser().resolve(), f"{GIVEN}/checks/{n}"
            if not path.exists():
                raise BadInput(f"{typed} does not exist. Name a file or a folder of your own checks.")
            for file in path.rglob("*") if path.is_dir() else (path, path.with_name("conftest.py")):
                within = file.relative_to(path.parent)
                if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in within.parts[1:]):
                    self._add(f"{home}/{within}", file)
            names.append(f"{home}/{path.name}")
        return names

    def _add(self, name: str, file: Path) -> None:
        try:
            if sum(map(len, self.files.values())) + file.stat().st_size > _MOST_BYTES:
                raise BadInput(f"with {file}, your checks take over 2 MiB. Name a folder that holds only them.")
            self.files[name] = file.read_bytes()
        except OSError as error:
            raise BadInput(f"{file}: cannot be read: {error.strerror}") from None

    @property
    def not_stored(self) -> list[str]:
        return [name for name, content in self.files.items() if content == _NOT_STORED]

    def complete_from(self, again: "InputFiles") -> list[str]:
        """Takes those that were not stored. Returns the names of the others that are not the same."""
        self.files |= {name: again.files[name] for name in self.not_stored if name in again.files}
        changed = [name for name, content in again.files.items() if not _says_the_same(self.files.get(name), content)]
        return changed + again._gone_from_folders(self.files)

    def _gone_from_folders(self, earlier: Iterable[str]) -> list[str]:
        """The files of an earlier copy of a folder of SKUs that the present one lacks."""
        homes = {name.rpartition("/")[0] for name in self.files}.intersection(_FOLDERS)
        return [name for name in earlier if name.rpartition("/")[0] in homes and name not in self.files]

    def save(self, folder: Path) -> None:
        """What the folder holds already stays, though an earlier release may have stored it with a secret."""
        require_plain(folder, [GIVEN])
        stored = InputFiles.read(folder).files
        for name in self._gone_from_folders(stored):
            (folder / name).unlink()
        for name, content in self.files.items():
            if stored.get(name) != content:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_whole(folder / name, _NOT_STORED if _holds_a_secret(name, content) else content)


def located(folder: Path, reference: str) -> str:
    """The controller's way to what a node was told."""
    is_given = reference.startswith(f"{GIVEN}/")
    if not is_given and any(each.find(reference) in each.files.values() for each in (PLANS, SKUS, GPU_MODELS)):
        return reference
    if not is_given or not is_within(folder, reference):
        raise BadInput(f"the run in {folder} names {reference}, which is not a file in its folder {GIVEN}.")
    require_plain(folder, [reference])
    return str(require_flat(folder / reference))


def stored_folder(run_folder: Path, reference: str | None) -> SkuFolder | None:
    """The run's copy of a folder of SKUs, if that is what its nodes were told."""
    if reference is None or reference not in _FOLDERS:
        return None
    require_plain(run_folder, [reference])
    for file in yaml_files(run_folder / reference):
        require_flat(file)
    return load_folder(run_folder / reference)

"""Tells the user's values in a SKU or a plan from those that came with the package, whichever release that was.

A run's copy of either lists, under `shipped`, a fingerprint of each value that it inherited. Releases 0.1 and 0.2 wrote
no such list, so released.json has theirs. It never changes.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.shipped import THRESHOLDS
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, GpuModel
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.plan import PLANS, Plan
from pytest_gpuaccept.spec.sku import SKUS, Sku, stated
from pytest_gpuaccept.spec.yamlfile import Tree

_PARENT, _OF_MODEL, _ABSENT = "extends", "gpu_model.", "-"
_NO_VALUES = ("name", "aliases", "description", "source", "extends", "shipped", "gpu_model", "limits", "by_scale")


class Values(NamedTuple):
    fingerprints: dict[str, str]  # By key.
    own: set[str]  # The keys that the user wrote.
    parents: dict[str, str]  # The names of the shipped files that it rests on.

    @property
    def shipped(self) -> dict[str, str]:
        return self.parents | {key: each for key, each in self.fingerprints.items() if key not in self.own}


def fingerprint(value: Any) -> str:
    plain = stated(replace(value, origin="") if isinstance(value, Limit) else value)
    return hashlib.sha256(json.dumps(plain, sort_keys=True, default=stated).encode()).hexdigest()[:10]


@cache
def released() -> dict[str, dict[str, dict[str, list[str]]]]:
    """By kind of file, name and key: the fingerprints that it had in those releases."""
    return json.loads(Path(__file__).with_name("released.json").read_bytes())  # type: ignore[no-any-return]


def _is_shipped(tree: Tree) -> bool:
    in_package = tree.file.is_relative_to(THRESHOLDS) or tree.file.parent == PLANS.folder
    return in_package and all(map(_is_shipped, tree.value if isinstance(tree.value, list) else ()))


def _written(tree: Tree) -> Iterator[str]:
    """The keys that are not from a shipped file, as files inherit them: those of a section one by one."""
    for name, section in tree.entries.items():
        places = {f"{name}.{key}": place for key, place in section.entries.items()} or {name: section}
        yield from (key for key, place in places.items() if not _is_shipped(place))


def _values(spec: Sku | GpuModel | Plan, prefix: str = "") -> Values:
    found: dict[str, Any] = {}
    declared = spec.without_hosts if isinstance(spec, Sku) else spec.declared
    for name, value in stated(spec.in_effect if isinstance(spec, Plan) else declared).items():
        if name not in _NO_VALUES:
            found |= (
                {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
            )
    if not isinstance(spec, Plan):
        found |= {f"limits.{metric}": limit for metric, limit in spec.limits.items()}
    if isinstance(spec, Sku):
        found |= {f"by_scale.{typed}": each for typed, each in zip(spec.declared.by_scale, _scales(spec), strict=False)}
    fingerprints = {prefix + key: fingerprint(value) for key, value in found.items()}
    tree = spec.tree or Tree({}, Path(), 0)
    own = {prefix + key for key in _written(tree)}
    if isinstance(spec, Sku) and "count" not in tree.find("gpus").entries:  # It is from the command line.
        own.add("gpus.count")
    return Values(fingerprints, own, {prefix + _PARENT: tree.shipped_parent or ""})


def _scales(sku: Sku) -> Iterator[dict[str, str]]:
    return ({metric: fingerprint(limit) for metric, limit in limits.items()} for limits in sku.by_scale.values())


def values_of(spec: Sku | Plan) -> Values:
    fingerprints, own, parents = _values(spec)
    if isinstance(spec, Sku) and spec.model_of_its_own:
        model = _values(spec.model_of_its_own, _OF_MODEL)
        fingerprints, own, parents = fingerprints | model.fingerprints, own | model.own, parents | model.parents
    listed = spec.declared.shipped  # In a run's copy. A value that somebody has changed there is theirs.
    own -= {key for key, each in listed.items() if fingerprints.get(key) == each}
    return Values(fingerprints, own, {key: name for key in parents if (name := parents[key] or listed.get(key))})


def _shipped_then(wanted: Sku | Plan, parents: Mapping[str, str]) -> dict[str, list[str]]:
    """What those parents had in the releases whose copies do not say."""
    kind = PLANS.noun if isinstance(wanted, Plan) else SKUS.noun
    of_model = released()[GPU_MODELS.noun].get(parents.get(_OF_MODEL + _PARENT, ""), {})
    return released()[kind].get(parents.get(_PARENT, ""), {}) | {_OF_MODEL + key: of_model[key] for key in of_model}


def is_copy_of(wanted: Sku | Plan, copy: Sku | Plan) -> bool:
    """Whether a run's copy has the user's values of `wanted`, and otherwise what the same files were shipped with."""
    ours, theirs = values_of(wanted), values_of(copy)
    then = {key: [each] for key, each in copy.declared.shipped.items()} or _shipped_then(wanted, ours.parents)
    has_same_parents = bool(then) and theirs.parents in ({}, ours.parents)
    for key in {*ours.fingerprints, *theirs.fingerprints, *then} - theirs.parents.keys():
        if (found := theirs.fingerprints.get(key, _ABSENT)) == ours.fingerprints.get(key, _ABSENT):
            continue
        if key in ours.own or not has_same_parents or found not in then.get(key, [_ABSENT]):
            return False
    return True

"""SKUs and plans as files that stand alone: with all that they inherit, and loadable anywhere."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from pytest_gpuaccept.core.secrets import redact, redact_bytes
from pytest_gpuaccept.spec import origins, yamlfile
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.plan import CHECK_OF, Plan
from pytest_gpuaccept.spec.provenance import values_of
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.yamlfile import Tree

PROSE = ("description", "source", "reason")
_FREE_TEXT = (*PROSE, "disk_path", "data_path")


def plain(tree: Tree) -> Any:
    if isinstance(tree.value, dict):
        return {key: plain(part) for key, part in tree.value.items()}
    return [plain(part) for part in tree.value] if isinstance(tree.value, list) else tree.value


def _without(secrets: Sequence[str], keys: Sequence[str], value: Any, key: str = "") -> Any:
    """Only in free text: a password may be a word that the file needs, such as "memory"."""
    if isinstance(value, dict):
        return {name: _without(secrets, keys, part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_without(secrets, keys, part, key) for part in value]
    return redact(value, secrets) if key in keys and isinstance(value, str) else value


def _dumped(values: dict[str, Any]) -> str:
    own = {key: value for key, value in values.items() if key != "extends"}
    return yaml.safe_dump(own, sort_keys=False, default_flow_style=None, width=1 << 20, allow_unicode=True)


def _flat_plan(plan: Plan) -> dict[str, Any]:
    values: dict[str, Any] = plain(plan.tree) | {"name": plan.name}
    in_effect = plan.in_effect  # In one file, the rest would read as a slip.
    if plan.declared.require:
        values["require"] = list(in_effect.require)
    values["optional"] = list(in_effect.optional)
    if not values["optional"]:
        del values["optional"]
    if not plan.includes(CHECK_OF["dcgm"]):
        values.pop("dcgm_level", None)
    if not plan.soak_s:
        values.pop("soak_time", None)
    return values


def _flat_sku(sku: Sku) -> dict[str, Any]:
    values: dict[str, Any] = plain(sku.tree) if sku.tree else {"name": sku.name}
    if sku.declared.gpus.count is not None:  # It may come from the command line.
        values["gpus"] = (values.get("gpus") or {}) | {"count": sku.declared.gpus.count}
    values.pop("gpu_model", None)
    if model := sku.model_of_its_own:
        values["gpu_model"] = {key: value for key, value in plain(model.tree).items() if key != "extends"}
    return values


def _origins(spec: Sku | Plan) -> dict[str, str]:
    found = spec.tree.origins() if spec.tree else {}
    if isinstance(spec, Sku):
        if spec.tree and spec.declared.gpus.count is not None:
            found["/gpus/count"] = spec.origin("gpus.count")
        if model := spec.model_of_its_own:
            found |= model.tree.origins("/gpu_model")
    return found


def flattened(spec: Sku | Plan) -> str:
    """Loaded from any path, a SKU has the same sha256, and a user's plan the same name. Both cite the same lines."""
    values, shipped = _flat_plan(spec) if isinstance(spec, Plan) else _flat_sku(spec), values_of(spec).shipped
    values.pop("shipped", None)
    return origins.joined(_dumped(values | {"shipped": shipped} if shipped else values), _origins(spec))


def require_flat(file: Path) -> Path:
    """Of a SKU or plan in a folder of results. It was flattened, so one that names another file is not followed."""
    entries = yamlfile.read(file, "waivers").entries
    if "extends" in entries:
        raise entries["extends"].error("a run's own copy has no 'extends', so it is not followed. Copy the run again.")
    model = entries["gpus"].entries.get("model") if "gpus" in entries else None
    has_own = "gpu_model" in entries and entries["gpu_model"].entries
    if model and not has_own and model.value not in (None, "none", *GPU_MODELS.files):
        raise model.error("a run's own copy names no file, so this one is not read. Copy the run again.")
    return file


def without_secrets(content: bytes, secrets: Sequence[str], keys: Sequence[str] = _FREE_TEXT) -> bytes:
    """Of a flattened file, which still loads afterwards."""
    try:
        values = yaml.safe_load(content)
    except (yaml.YAMLError, ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        return redact_bytes(content, secrets)
    clean = _without(secrets, keys, values)
    if clean == values:
        return content
    _, listed = origins.split(content.decode(errors="replace"))
    listed = {path: redact(origin, secrets) for path, origin in listed.items()}
    return origins.joined(_dumped(clean), listed).encode(errors="replace")


def plan_sha256(plan: Plan) -> str:
    """Comments and the files that it came from do not change it."""
    values = {key: value for key, value in _flat_plan(plan).items() if key != "shipped"}
    return hashlib.sha256(_dumped(values).encode()).hexdigest()

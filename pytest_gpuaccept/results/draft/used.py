"""The SKU that the sample was held to, with which a draft starts."""

from pathlib import Path

import yaml

from pytest_gpuaccept.results.draft.bounds import as_applied, entry_of
from pytest_gpuaccept.results.draft.sample import Sample
from pytest_gpuaccept.results.draft.text import Draft
from pytest_gpuaccept.runs.reading import stored_sku
from pytest_gpuaccept.spec.flat import flattened, plain
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.provenance import values_of
from pytest_gpuaccept.spec.recognise import UNLISTED
from pytest_gpuaccept.spec.sku import SKUS, Sku, load_sku


def _copy_in(folder: Path, name: str) -> Sku | None:
    copy = stored_sku(folder)
    return copy if copy and copy.name == name else None


def _is_as_shipped(copy: Sku) -> bool:
    if copy.declared.recognise.hosts:
        return False
    if copy.name in GPU_MODELS.files:
        return copy.is_only_gpus and not copy.model_of_its_own and copy.declared.gpus.model == copy.name
    return copy.name in SKUS.files and load_sku(copy.name).sha256 == copy.sha256


def _extend_shipped(text: Draft, name: str, gpus: int) -> None:
    text.values["extends"] = name
    if name in GPU_MODELS.files:
        text.comment(f"Use this file with --gpuaccept-gpus {gpus}.", ("extends",))


def _spell_out(text: Draft, copy: Sku) -> None:
    """The user's own file may have changed, or be the very one that the draft replaces."""
    text.values = yaml.safe_load(flattened(copy))
    if copy.name == UNLISTED:
        del text.values["name"]
        return
    text.comment(f"It holds all of the SKU {copy.name} as the run had it, and needs no other file.")
    if copy.is_only_gpus and copy.gpu_model and not copy.model_of_its_own:  # Its limits will go into the model.
        text.values["gpu_model"] = {key: each for key, each in plain(copy.gpu_model.tree).items() if key != "extends"}
        inherited = values_of(text.loaded()).fingerprints
        text.section("shipped").update({key: each for key, each in inherited.items() if key.startswith("gpu_model.")})


def _from_the_record(text: Draft, sample: Sample) -> None:
    """The first records came without a copy."""
    record = sample.records[0]
    text.warn(f"the results hold no copy of the SKU {record.sku.name}. Add its clauses: only its limits are known.")
    for _, entry in record.measurements:
        if not entry.derived and (limit := as_applied(entry)):
            text.section("limits")[entry.metric] = entry_of(limit)


def start_with_the_used_sku(text: Draft, sample: Sample) -> None:
    record = sample.records[0]
    name = record.sku.name
    newest_first = sorted(sample.runs, key=lambda run: run.record.started, reverse=True)  # Their `hosts` may differ.
    copy = next(filter(None, (_copy_in(run.path.parent, name) for run in newest_first)), None)
    if copy and not _is_as_shipped(copy):
        _spell_out(text, copy)
    elif name in SKUS.files or name in GPU_MODELS.files:
        _extend_shipped(text, name, len(record.node.gpus))
    elif name != UNLISTED:
        _from_the_record(text, sample)

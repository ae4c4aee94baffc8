"""A plan's stages: checks or a model, on some nodes, after the stages before it."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from pytest_gpuaccept.spec import workloads
from pytest_gpuaccept.spec.hosts import HostList
from pytest_gpuaccept.spec.values import Percent
from pytest_gpuaccept.spec.workloads import WORKLOADS, Model, ModelSize, Precision, Training
from pytest_gpuaccept.spec.yamlfile import Tree

MODEL_CHECKS: dict[Model, str] = {model: f"models.{model.replace('-', '_')}" for model in WORKLOADS}
_LEAST = {"batch": 1, "shards": 1, "steps": 10, "warmup": 2}  # DDP lays its buckets out anew in the second step.


@cache
def _names(lists: tuple[HostList, ...]) -> tuple[str, ...]:
    return tuple(name.lower() for each in lists for name in each.names)


def _same_node(one: str, other: str) -> bool:
    """A name with a domain and the same name without one are one node."""
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")


class Stage(Struct, frozen=True, forbid_unknown_fields=True):
    """Either `checks`, or a `model` with its parameters. Without `gpus`, each node trains the model alone."""

    checks: tuple[str, ...] = ()
    model: Model | None = None
    nodes: tuple[HostList, ...] = ()
    gpus: tuple[int, ...] = ()
    min_efficiency: Percent | None = None
    size: ModelSize = "full"
    batch: int | None = None
    sequence: int | None = None
    image: int | None = None
    steps: int | None = None
    warmup: int = 5
    precision: Precision | None = None
    shards: int | None = None

    @property
    def title(self) -> str:
        return self.model or ", ".join(self.checks)

    def includes_node(self, hostname: str) -> bool:
        return not self.nodes or any(_same_node(name, hostname.lower()) for name in _names(self.nodes))

    def strangers(self, hostnames: Iterable[str]) -> list[str]:
        """The names in `nodes` that are none of these hosts."""
        own = {hostname.lower() for hostname in hostnames}
        return [name for name in _names(self.nodes) if name not in own and not any(_same_node(name, h) for h in own)]

    def training(self, ranks: int, precisions: Collection[str] | None) -> Training:
        """The job on so many GPUs that have units for these. None stands for CPUs, which train the tiny size."""
        assert self.model
        workload = WORKLOADS[self.model]
        tiny = self.size == "tiny" or precisions is None
        # What a plan sets for the full size on GPUs is no measure for the CPUs' tiny stand-in.
        stated = self if self.size == "tiny" or not tiny else Stage()
        shards = self.shards or workloads.SHARDS
        if ranks % shards:
            shards = ranks
        return Training(
            self.model,
            "tiny" if tiny else "full",
            stated.batch or (workloads.TINY_BATCH if tiny else workload.batch),
            stated.sequence or stated.image or (workload.tiny_length if tiny else workload.length),
            stated.steps or (workloads.TINY_STEPS if tiny else workload.steps),
            stated.warmup,
            stated.precision or workloads.best_precision(precisions or ()),
            shards if workload.layer_parameters else 0,
            workloads.TINY_LEARNING_RATE if tiny else workload.learning_rate,
        )


class Numbered(NamedTuple):
    """A stage, and its place in the plan, from 1."""

    number: int
    stage: Stage


def _check_parameters(stage: Stage, tree: Tree) -> None:
    assert stage.model
    workload = WORKLOADS[stage.model]
    foreign = ["image" if workload.length_key == "sequence" else "sequence"]
    if not workload.layer_parameters:
        foreign.append("shards")
    for key in foreign:
        if key in tree.entries:
            raise tree.find(key).error(f"{stage.model} has no '{key}'. Remove it.")
    for key, least in _LEAST.items():
        if (given := getattr(stage, key)) is not None and given < least:
            raise tree.find(key).error(f"{key} is too small. Write {least} or more.")
    lengths = workload.lengths
    if (length := getattr(stage, workload.length_key)) is not None and length not in lengths:
        kind = f"a multiple of {lengths.step}" if lengths.step > 1 else "a length"
        raise tree.find(workload.length_key).error(
            f"{stage.model} cannot take {length}. Write {kind} from {lengths[0]} to {lengths[-1]}."
        )


def _check_scales(stage: Stage, tree: Tree) -> None:
    if 0 in stage.gpus:
        raise tree.find("gpus").error("a job needs a GPU. Write counts such as [8, 16].")
    if stage.min_efficiency is not None:
        if len(set(stage.gpus)) < 2:
            raise tree.find("min_efficiency").error("efficiency compares scales. Give 'gpus' two or more counts.")
        if not 1 < stage.min_efficiency <= 100:
            raise tree.find("min_efficiency").error("min_efficiency is a percentage up to 100. Write it like '85 %'.")


def check_stage(stage: Stage, tree: Tree) -> None:
    if bool(stage.checks) == bool(stage.model):
        raise tree.error("a stage has either 'checks' or a 'model'. Write it like {model: bert-base}.")
    if empty := next((key for key, part in tree.entries.items() if part.value in (None, [], "none")), None):
        raise tree.find(empty).error(f"'{empty}' has no value. Give it one, or remove the key.")
    if "all" in _names(stage.nodes):  # As a host's name, it would keep the stage off every node.
        raise tree.find("nodes").error("a stage without 'nodes' runs on all of them. Remove the key.")
    if stage.model is None:
        if odd := next((key for key in tree.entries if key not in ("checks", "nodes")), None):
            raise tree.find(odd).error(f"'{odd}' belongs to a stage with a model. Remove it.")
        return
    _check_parameters(stage, tree)
    _check_scales(stage, tree)

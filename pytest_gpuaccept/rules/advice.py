"""Fits a finding's next step to the machine. The rules and the suites word only what is true of any machine."""

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.rules.parts import Gpu

_ON_A_VM = "This is a VM: leave repairs to its provider, and redeploy it to get another host."
_OF_A_MODULE = "It is a module on a baseboard, so have that board's connections to the host examined too."
_OF_A_CARD = "If the card sits on a riser, have that reseated too."


def is_vm(node: Node) -> bool:
    """An Arm CPU does not say so, but the platform may."""
    on_aws = node.platform == "aws" and ".metal" not in (node.product or "")
    return node.virtual or on_aws or node.platform in ("azure", "google")


def _of_the_mounting(gpu: Gpu) -> str:
    if gpu.true_model is None or gpu.true_model.declared.c2c:
        return ""
    return _OF_A_CARD if gpu.true_model.is_bridged else _OF_A_MODULE


def fitted(check: Check, node: Node, part: object) -> str:
    """The check's action, with what applies to this machine and to the part that it is about."""
    has_a_full_counter = check.name == "health.nic_counters" and check.not_examined
    if has_a_full_counter and is_vm(node):
        return f"{check.action} {_ON_A_VM}"
    if (check.outcome, check.cause) != ("failed", "hardware"):
        return check.action
    if is_vm(node):
        return f"{check.action} {_ON_A_VM}"
    if isinstance(part, Gpu) and check.fault == Fault("pcie", part.name):
        return f"{check.action} {_of_the_mounting(part)}".strip()
    return check.action

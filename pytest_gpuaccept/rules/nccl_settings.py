"""The variables of NCCL that make one run unlike another. Each function takes those that a run's output shows."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.judge.finding import Finding, failed

# Those that change the rate, each with the value that is as good as none.
_USUAL = {
    "NCCL_ALGO": "",
    "NCCL_PROTO": "",
    "NCCL_P2P_DISABLE": "0",
    "NCCL_P2P_LEVEL": "",
    "NCCL_SHM_DISABLE": "0",
    "NCCL_NVLS_ENABLE": "2",
    "NCCL_MIN_NCHANNELS": "",
    "NCCL_MAX_NCHANNELS": "",
    "NCCL_MIN_CTAS": "",
    "NCCL_MAX_CTAS": "",
    "NCCL_BUFFSIZE": "",
}
_USUAL_ACROSS_NODES = {
    "NCCL_IB_DISABLE": "0",
    "NCCL_NET": "",
    "NCCL_NET_GDR_LEVEL": "",
    "NCCL_COLLNET_ENABLE": "0",
    "NCCL_PXN_DISABLE": "0",
    "NCCL_IB_QPS_PER_CONNECTION": "1",
}
# The values that take a fast path away, as patterns.
_FEW_CHANNELS = "[1-9]|1[0-5]"
_SLOW_PATHS = {
    "NCCL_P2P_DISABLE": "1",
    "NCCL_P2P_LEVEL": "0|loc",
    "NCCL_MAX_NCHANNELS": _FEW_CHANNELS,
    "NCCL_MAX_CTAS": _FEW_CHANNELS,
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET": "socket",
    "NCCL_NET_GDR_LEVEL": "0|loc",
}


def tuning(environment: Mapping[str, str], hosts: int) -> dict[str, str]:
    """Runs are compared only if this is the same. NCCL ignores the case of a value."""
    usual = _USUAL | _USUAL_ACROSS_NODES if hosts > 1 else _USUAL
    return {name: environment[name].lower() for name in usual if environment.get(name, "") not in ("", usual[name])}


def _allows(choice: str, name: str) -> bool:
    """`choice` is a list such as `ring,tree`, or all but those in `^ll,ll128`."""
    return (name in re.split(r"[,;:^]", choice)) != ("^" in choice)


def _spelled(settings: Mapping[str, str]) -> str:
    return brief(" ".join(f"{name}={value}" for name, value in settings.items()), 120)


def _forced(settings: Mapping[str, str]) -> dict[str, str]:
    """Large messages take the protocol Simple anyway."""
    forced = {name: settings[name] for name in ("NCCL_ALGO", "NCCL_PROTO") if name in settings}
    if _allows(forced.get("NCCL_PROTO", ""), "simple"):
        del forced["NCCL_PROTO"]
    return forced


def why_no_limit(settings: Mapping[str, str]) -> str | None:
    if forced := _forced(settings):
        return f"the limit is for NCCL's own choice of algorithm, and this ran with {_spelled(forced)}"
    return None


def why_slow(settings: Mapping[str, str]) -> Finding | None:
    """It explains a slow figure, and is no finding by itself."""
    slowing = _forced(settings)
    if _allows(slowing.get("NCCL_ALGO", ""), "ring"):  # A healthy ring is never far below a limit.
        del slowing["NCCL_ALGO"]
    for name, pattern in _SLOW_PATHS.items():
        if re.fullmatch(pattern, settings.get(name, "")):
            slowing[name] = settings[name]
    if not slowing:
        return None
    message = f"It ran with {_spelled(slowing)}, which can slow a healthy node."
    return replace(failed("setup", message, f"Run it again without {' and '.join(slowing)}."), explanation=message)

"""Tools whose output is not imported. It is named wherever it stands, so that nobody takes it as judged."""

import re
from collections.abc import Collection, Iterable

from pytest_gpuaccept.core.text import some

# The tool, a word that its output holds, and a pattern that proves it.
_OF_AMD = (
    ("amd-smi", "AMD-SMI ", r"AMD-SMI \d"),
    ("amd-smi", "AMDSMI ", r"AMDSMI Tool: "),
    ("amd-smi", " TABLE:", r"\b(?:ACCESS|LINK METRIC|WEIGHT|HOPS|LINK TYPE) TABLE:"),
    ("amd-smi", "GPU: ", r"GPU: \d+\s*\n[^\n]{0,100}?  +(?:BDF|ASIC|BUS|USAGE|POWER|PCIE|ECC\w*|THROTTLE|FW_LIST):"),
    ("amd-smi", "GPU_TEMP", r"GPU +(?:XCP +)?POWER +.{0,20}GPU_TEMP"),
    ("amd-smi", '"gpu"', r'"gpu": *\d+,\s*"(?:asic|bdf|bus|usage|power|pcie|ecc\w*|throttle|link\w+|fw_list)"'),
    ("rocm-smi", "ROCm System", r"ROCm System Management Interface"),
    ("rocm-smi", '"card', r'"card\d+": *\{'),
    ("RVS", "ROCm Validation", r"ROCm Validation Suite \(RVS\) Summary"),
    ("RVS", "[RESULT]", r"\[RESULT\] \[ *\d+\.\d+ *\]"),
    ("TransferBench", "TransferBench ", r"TransferBench v\d"),
    ("AGFHC", "AGFHC", r"return code AGFHC_|AGFHC Unable to Run"),
)
_BY_VENDOR = {"amd": _OF_AMD}
_SIGNS = [sign for signs in _BY_VENDOR.values() for sign in signs]
VENDOR_OF = {tool: vendor for vendor, signs in _BY_VENDOR.items() for tool, _, _ in signs}
LIKE_NVIDIAS_TABLE = "| AMD-SMI "  # The table that starts so has a line which would prove nvidia-smi's.
WORDS = tuple(word for _, word, _ in _SIGNS)


def tools_in(text: str, words: Collection[str]) -> list[str]:
    """`words` are those that the text may hold."""
    return [tool for tool, word, pattern in _SIGNS if word in words and re.search(pattern, text)]


def reason(tools: Iterable[str]) -> str:
    return f"The output of {some(sorted(tools), 5)} is not imported, so it counts neither as a pass nor as a failure"

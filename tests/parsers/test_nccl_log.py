"""What NCCL's log and its topology files show."""

import pytest

from pytest_gpuaccept.parsers import nccl_log


def test_transports_and_topology_files(manifest):
    [log] = [text for name, text, _ in manifest("nccl-tests") if "efa" in name]

    assert nccl_log.parse_transports(log) == ["NET/AWS Libfabric", "P2P"]
    assert [len(nccl_log.parse_topology_gpus(text)) for _, text, _ in manifest("nccl-topology")] == [8, 8, 8]


@pytest.mark.parametrize(
    ("line", "transports"),
    [
        ("24 coll channels, 0 collnet channels, 16 nvls channels, 32 p2p channels", ["NVLS"]),
        ("NVLS comm 0x55d0 headRank 0 nHeads 8 buffSize 1048576", ["NVLS"]),
        ("Connected NVLS tree", ["NVLS"]),
        ("24 coll channels, 24 collnet channels, 0 nvls channels, 32 p2p channels", []),
        ("NVLS multicast support is not available on dev 0", []),
        ("NVLS comm 0x55d0\nNCCL WARN Failed to bind NVLink SHARP (NVLS) memory. Proceeding without NVLS", []),
        ("NCCL_ALGO set by environment to Ring\nn1:7:9 [0] NCCL INFO NVLS comm 0x55d0", []),
        ("NCCL_ALGO set by environment to nvls\nn1:7:9 [0] NCCL INFO NVLS comm 0x55d0", ["NVLS"]),
    ],
)
def test_nvls_counts_only_where_nccl_has_set_it_up(line, transports):
    assert nccl_log.parse_transports(f"n1:7:9 [0] NCCL INFO {line}\n") == transports

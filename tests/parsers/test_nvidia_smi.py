"""Recorded XML of nvidia-smi reads as its manifest says."""

from pytest_gpuaccept.parsers import nvidia_smi
from tests.helpers.manifests import numbers


def test_nvidia_smi(manifest):
    for name, text, expected in manifest("nvidia-smi-xml"):
        log = nvidia_smi.parse_nvidia_smi(text)
        gpus = log.driver.gpus
        assert bool(log.damage) == ("trimmed" in name)
        assert all(
            gpu.product in expected and not gpu.lost and all(gap.kind == "unsupported" for gap in gpu.gaps.values())
            for gpu in gpus
        )
        if name.startswith("vgpu"):
            continue
        count, memory, generation, width, most = numbers(
            r"(\d+) gpu element.* memory (\d+) MiB.* of (\d), width (\d+)x of (\d+)x", expected
        )
        assert len(gpus) == count and f"driver {log.driver.version};" in expected
        for gpu in gpus:
            assert (gpu.memory_bytes >> 20, gpu.pcie_max_generation, gpu.pcie_width, gpu.pcie_max_width) == (
                memory,
                generation,
                width,
                most,
            )
            assert (gpu.persistence, bool(gpu.ecc), bool(gpu.mig)) == tuple(
                f"{word} Enabled" in expected for word in ("persistence", "ECC", "MIG")
            )
            assert not gpu.clock_events and not gpu.uncorrected_errors
        worn = {
            gpu.pci_address: (gpu.lifetime_uncorrected_errors, gpu.retired_pages)
            for gpu in gpus
            if gpu.lifetime_uncorrected_errors or gpu.retired_pages
        }
        assert worn == ({"1580:00:00.0": (7, 2), "2df7:00:00.0": (4, 2)} if "k80" in name else {})

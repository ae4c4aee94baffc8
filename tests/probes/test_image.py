"""The driver's libraries in the image."""

from pytest_gpuaccept.probes.image import read_image
from pytest_gpuaccept.probes.tools import InstalledTools
from pytest_gpuaccept.vendors.nvidia.vendor import VENDOR as NVIDIA


def test_a_compatibility_libcuda_beside_the_drivers_own_is_no_mismatch(tree):
    root = tree(
        {
            f"usr/lib64/{name}": ""
            for name in ("libnvidia-ml.so.535.183.01", "libcuda.so.535.183.01", "libcuda.so.550.54.15")
        }
    )
    (root.path / "usr/lib64/libcuda.so.1").symlink_to("libcuda.so.550.54.15")

    image = read_image(root, InstalledTools({}), {}, NVIDIA)

    assert image.cuda_library == image.nvml_library == "535.183.01"

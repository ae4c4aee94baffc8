"""What only AMD's GPUs say of themselves: their partitions, and their list of bad pages."""

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, error, passed
from pytest_gpuaccept.rules.gpu_health import bad_memory, doubtful_memory, lacks_memory, reading, reset, rule
from pytest_gpuaccept.rules.parts import Gpu

FIELD_DIAGNOSTIC = "Have the vendor run AMD's field health check (AGFHC), and replace the GPU if it confirms this."
RETIRED_PAGES_WARN = 10
_WHOLE = "SPX"


def not_whole(gpu: Gpu) -> Finding | None:
    status = gpu.status
    if status.partition_mode not in (None, _WHOLE) or (status.partitions or 1) > 1:
        mode = f" ({status.partition_mode})" if status.partition_mode else ""
        action = "Stop its jobs, and run `sudo amd-smi set --memory-partition NPS1` and `--compute-partition SPX`."
        message = f"The GPU is split into partitions{mode}, so the whole GPU cannot be measured."
        return error("setup", message, action, Fault("mig", gpu.name))
    if status.virtual_function and lacks_memory(gpu):
        message = f"{gpu.product} has only a share of the GPU, so the whole GPU cannot be measured."
        return error("setup", message, "Run on a whole GPU.", Fault("vgpu", gpu.name))
    return None


@rule
def partitions(gpu: Gpu) -> Finding:
    """MI200 has no such mode, and a VM may not be shown it. KFD then tells."""
    if split := not_whole(gpu):
        return split
    if gpu.status.partition_mode is None:
        reading(gpu.status, "partitions", gpu.status.partitions)
    return passed("The GPU is whole.")


@rule
def retired_pages(gpu: Gpu) -> Finding:
    status = gpu.status
    if status.unrepairable_memory:
        return bad_memory(gpu, "A bad page could not be retired, and is still in use.")
    if status.retirement_pending:
        return bad_memory(gpu, "A page retirement is pending: the bad page is still in use.", reset(gpu))
    count = reading(status, "retired_pages", status.retired_pages)
    if status.most_retired_pages and count >= status.most_retired_pages:
        return bad_memory(gpu, f"{count} pages are retired, and the driver's limit is {status.most_retired_pages}.")
    if count >= RETIRED_PAGES_WARN:
        return doubtful_memory(gpu, f"{count} pages are retired.", "Watch whether the count grows.")
    return passed(f"{count} pages retired.")

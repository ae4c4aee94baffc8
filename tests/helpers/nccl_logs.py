"""Runs of any program of nccl-tests, with the marks that its source gives each one's table."""

from tests.helpers.tool_outputs import GIB, H100

# The operation, the root, whether the count is of one rank's part, and whether it checks in place.
PROGRAMS = {
    "all_reduce": ("sum", -1, False, True),
    "reduce": ("sum", 0, False, True),
    "reduce_scatter": ("sum", -1, True, True),
    "sendrecv": ("sum", -1, False, False),
    "broadcast": ("none", 0, False, True),
    "gather": ("none", 0, True, True),
    "scatter": ("none", 0, True, True),
    "all_gather": ("none", -1, True, True),
    "alltoall": ("none", -1, True, False),
    "hypercube": ("", -1, True, True),
}
CLOSING = "# Out of bounds values : {}\n# Avg bus bandwidth    : 1.0\n#\n"


def _row(program, size_bytes, busbw, ranks, wrong, inner):
    operation, root, splits, checks_in_place = PROGRAMS[program]
    share = (ranks - 1) / ranks
    factor = {"all_reduce": 2 * share}.get(program, share if splits else 1)
    algbw = busbw if program == "hypercube" else busbw / factor
    way = f"{inner}  {size_bytes * factor / busbw / 1e3:.1f}  {algbw:.2f}  {busbw:.2f}  "
    count = size_bytes // 4 // (ranks if splits else 1)
    return f"  {size_bytes} {count} float {operation} {root}{way}{wrong}{way}{wrong if checks_in_place else 'N/A'}\n"


def opening(hosts=("n1", "n2"), gpus=8):
    places = enumerate((host, gpu) for host in hosts for gpu in range(gpus))
    ranks = (f"#  Rank {n} Group 0 Pid 7 on {host} device {gpu} [0x07] {H100}\n" for n, (host, gpu) in places)
    return f"# nThread 1 nGpus 1 minBytes 8\n# Using devices\n{''.join(ranks)}"


def run(program, rates, hosts=("n1", "n2"), gpus=8, wrong=0, log="", inner=""):
    """`rates` is a bus bandwidth at 16 GiB, or one for each size. `inner` is a launcher's prefix within the rows."""
    sweep = rates if isinstance(rates, dict) else {16 * GIB: rates}
    rows = "".join(_row(program, size, rate, len(hosts) * gpus, wrong, inner) for size, rate in sweep.items())
    header = f"#  size  count  type  redop  root{'  time  algbw  busbw  #wrong' * 2}\n"
    return opening(hosts, gpus) + log + header + rows + CLOSING.format("2 FAILED" if wrong else "0 OK")


def said(host, *lines):
    return "".join(f"{host}:7:9 [0] NCCL INFO {line}\n" for line in lines)


def abort(error="remote process exited", host="n1"):
    return f"{host}: Test NCCL failure common.cu:303 '{error}'\n .. {host} pid 7: Test failure common.cu:891\n"


NO_GPUDIRECT = [f"NET/IB : GPU Direct RDMA Disabled for HCA {n} 'mlx5_{n}'" for n in range(8)]
NVLS_ERROR = "n1:7:9 [0] transport/nvls.cc:158 NCCL WARN Cuda failure 1 'invalid argument'\n"

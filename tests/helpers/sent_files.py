"""What the files of nodes hold, and how pdsh and clush join them."""

import json

from tests.helpers import tool_outputs as out
from tests.helpers.imported import SAMPLES

XID = b"[9.0] NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.\n"
BOOT = b"[0.0] Linux version 6.8.0\n"
IBSTAT, QUERY = ((SAMPLES / name).read_bytes() for name in ("ibstat.txt", "smi-query.txt"))
NOT_FOUND = b"bash: line 1: nvidia-smi: command not found\n"


def syslog(host, line=BOOT):
    return b"Jun  3 10:00:01 %s kernel: %s" % (host.encode(), line)


def nccl(*hosts, rate=470):
    text = out.nccl(out.nccl_row(8 * out.GIB, rate), hosts=len(hosts))
    for n, host in enumerate(hosts):
        text = text.replace(f" n{n} device", f" \0{host} device")
    return text.replace("\0", "").encode()


CONTENT = {
    "dmesg": lambda _: BOOT,
    "syslog": syslog,
    "ibstat": lambda _: IBSTAT,
    "smi": lambda host: QUERY.replace(b"GPU-0", b"GPU-%x" % (len(host) % 16)),
    "nccl": lambda hosts: nccl(*hosts.split("+")),
    "hpl": lambda _: out.hpl(3e5).encode(),
    "copy": lambda _: out.bandwidth_test(55).encode(),
    "mlxlink": lambda _: (SAMPLES / "mlxlink.txt").read_bytes(),
    "text": lambda _: b"Dear customer,\n",
    "failed": lambda _: NOT_FOUND,
    "empty": lambda _: b"",
    "folder": lambda _: None,
}


def verdicts(run):
    return {node["hostname"]: node["verdict"] for node in json.loads((run.folder / "fleet.json").read_text())["nodes"]}


def prefixed(outputs):
    return b"".join(
        b"%s: %s" % (name.encode(), line) for name, own in outputs.items() for line in own.splitlines(keepends=True)
    )


def gathered(outputs, dashes=15):
    rule = b"-" * dashes
    return b"".join(b"%s\n%s\n%s\n%s" % (rule, name.encode(), rule, own) for name, own in outputs.items())

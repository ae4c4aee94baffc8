"""Azure's HPC image links nccl-tests and nvbandwidth against HPC-X. They only start with its module loaded."""

from pathlib import Path

from pytest_gpuaccept.probes.node import Probes
from pytest_gpuaccept.probes.tools import AZURES_FOLDERS, Command

_MODULES = "etc/profile.d/modules.sh"
_MODULE_FILES = ("usr/share/modules/modulefiles/mpi/hpcx", "usr/share/Modules/modulefiles/mpi/hpcx")
_SCRIPT = '{ . "$1" && module load mpi/hpcx; } >&2 && env -0'


def environment_for(probes: Probes, program: str) -> dict[str, str]:
    """The variables that the module sets. Empty if it does not load, as beside another MPI's module."""
    files = probes.root.files
    if str(Path(program).parent) not in AZURES_FOLDERS or not any(map(files.exists, _MODULE_FILES)):
        return {}
    if not (bash := probes.tools.which("bash")):
        return {}
    [done] = probes.tools.run(Command([bash, "-c", _SCRIPT, "bash", str((files / _MODULES).path)]))
    loaded = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if "=" in entry)
    return {name: value for name, value in loaded.items() if probes.environ.get(name) != value}

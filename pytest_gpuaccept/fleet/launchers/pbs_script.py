"""The script of a PBS job: on one node, on several through pbsdsh, or through mpiexec."""

import shlex
from collections.abc import Sequence

from pytest_gpuaccept.fleet.transport.order import HOST_VARIABLE, LOCAL_RANK, MpiOrder, Order, Shell, named
from pytest_gpuaccept.fleet.transport.wire import ENDED_WELL, TAG

# PBS sets both to the chunk's CPUs. Each of a node's ranks would start that many threads.
_OWN_THREADS = '[ "${OMP_NUM_THREADS-}" != "${NCPUS-}" ] || unset OMP_NUM_THREADS\n'
_PIECE = 30_000  # The kernel takes 128 KiB in one argument, and a character may have four bytes.

# pbs_demux mixes the output of a job's tasks in slices of 256 bytes, and loses what it has not read when the job ends.
# So each task writes to a file on its node. Afterwards they are sent one at a time, each until its last line is here.
_FILE = '"$TMPDIR/gpuaccept-$PBS_NODENUM"'
_TASK = f"""
export {HOST_VARIABLE}=$1; shift
printf %s "$@" >{_FILE}.sh
/bin/bash -l {_FILE}.sh >{_FILE}.out 2>&1 &
echo $! >{_FILE}.pid
wait
rm {_FILE}.pid
tail -n 1 {_FILE}.out | grep -qF {shlex.quote(ENDED_WELL)}
"""
_STOP = f"[ ! -e {_FILE}.pid ] || kill $(cat {_FILE}.pid)"
_SEND = f'cat {_FILE}.out; echo "$1"'
# pbsdsh counts the chunks in the order of the request. It exits 0 even if its task fails, but then prints a line.
_ON_SEVERAL = f"""
on() {{ pbsdsh -n "$1" -- /bin/bash -c "$2" bash "${{@:3}}" 2>&1; }}
run() {{
  said=$(on "$1" {shlex.quote(_TASK)} "${{hosts[$1]}}" "${{script[@]}}")
  [ -n "$said" ] || return
  [[ $said = *" exit status 1" ]] || echo "${{hosts[$1]}}: $said" >>"$TMPDIR/gpuaccept-failures"
  mkdir "$TMPDIR/gpuaccept-stopping" 2>/dev/null || return
  sleep 5  # For the others to say what they saw. They would wait for this node until their limit.
  for other in "${{!hosts[@]}}"; do on "$other" {shlex.quote(_STOP)} >/dev/null & done
  wait
}}
for n in "${{!hosts[@]}}"; do run "$n" & done
wait
for n in "${{!hosts[@]}}"; do
  last="{TAG} ${{hosts[n]}} beat sent"
  said=$(on "$n" {shlex.quote(_SEND)} "$last")
  until=$((SECONDS + 60))
  while [ -z "$said" ] && ((SECONDS < until)) && ! tail -c 4096 /proc/$$/fd/1 | grep -qF "$last"; do sleep 0.05; done
done
[ ! -e "$TMPDIR/gpuaccept-failures" ] || cat "$TMPDIR/gpuaccept-failures"
"""
# An Open MPI that was built without PBS would put every rank on the first node. It would also bind each to one core.
_FOR_OPEN_MPI = """
export OMPI_MCA_orte_default_hostfile=$PBS_NODEFILE PRTE_MCA_prte_default_hostfile=$PBS_NODEFILE
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
"""
_RANK = "${OMPI_COMM_WORLD_RANK:-${PMIX_RANK:-${PMI_RANK:-${PALS_RANKID:-${MV2_COMM_WORLD_RANK-}}}}}"


def _placed(hosts: Sequence[str], ranks_per_node: int) -> str:
    """mpiexec fills the nodes in the order of PBS_NODEFILE, which is that of the request."""
    lines = [
        f"hosts=({shlex.join(hosts)}) rank={_RANK}",
        f"export {HOST_VARIABLE}=${{hosts[rank / {ranks_per_node}]}}",
        f"{LOCAL_RANK}=${{rank:+$((rank % {ranks_per_node}))}}",  # If no rank knows its number, none leads.
    ]
    return _OWN_THREADS + "\n".join(lines)


def of_job(shell: Shell, hosts: Sequence[str], order: Order | MpiOrder) -> str:
    if isinstance(order, MpiOrder):
        rank = shell.mpi_rank(order, _placed(hosts, order.ranks_per_node))
        launch = shell.mpi_script(["mpiexec", "-n", str(order.ranks_per_node * len(hosts)), *rank])
        return named(hosts[0], _OWN_THREADS + _FOR_OPEN_MPI + launch)
    script = _OWN_THREADS + shell.script(order, watch_stdin=False)
    if len(hosts) == 1:
        return named(hosts[0], script)
    pieces = [script[start : start + _PIECE] for start in range(0, len(script), _PIECE)]
    return f"hosts=({shlex.join(hosts)})\nscript=({shlex.join(pieces)})\n{_ON_SEVERAL}"

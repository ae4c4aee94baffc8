"""Stand-ins for qsub, qstat, qdel, pbsnodes and pbsdsh, after the source of OpenPBS 23.06. Its own name picks one.

As under PBS, a job is a login shell in the home folder, without the submitter's environment, and its output arrives
when it has ended. The server's state is in the folder `state` beside this file. There, `nodes` lists the vnodes.
"""

import contextlib
import getopt
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(sys.argv[0]).absolute().parent
STATE = HERE / "state"
NODES = json.loads((STATE / "nodes").read_text())
HOST, CPUS, MEMORY = (f"resources_available.{name}" for name in ("host", "ncpus", "mem"))
for vnode, attributes in NODES.items():  # req_manager.c
    attributes.setdefault(HOST, vnode.partition("[")[0].partition(".")[0])


def refuse(text, code=1):
    print(f"{Path(sys.argv[0]).name}: {text}", file=sys.stderr)
    sys.exit(code)


def kib(size):
    return int(size[:-2]) << 10 * "kmgt".index(size[-2])


def why_not(chunk):
    """The scheduler's comment, if the chunk cannot run."""
    kind = "vnode" if "vnode" in chunk else "host"
    vnodes = [node for name, node in NODES.items() if chunk[kind] == (name if kind == "vnode" else node[HOST])]
    if not vnodes:
        return f"Can Never Run: Insufficient amount of resource: {kind} ({chunk[kind]} != {','.join(NODES)})"
    usable = sum(kib(node.get(MEMORY, "0kb")) // 1024 * 1024 for node in vnodes)  # node_info.cpp
    if (asked := kib(chunk.get("mem", "0kb"))) > usable:
        return f"Can Never Run: Insufficient amount of resource: mem (R: {asked}kb A: {usable}kb T: {usable}kb)"
    if any(node["state"] != "free" for node in vnodes):
        return "Not Running: Insufficient amount of resource: ncpus (R: 96 A: 0 T: 96)"
    return (STATE / "comment").read_text() if (STATE / "comment").exists() else None


def start_task(job, number, argv, output):
    """With the job's own environment, and none of the caller's (start_exec.c)."""
    env = json.loads((job / "environment").read_text())
    cpus = json.loads((job / "chunks").read_text())[number]["ncpus"]
    (scratch := job / f"tmp{number}").mkdir(exist_ok=True)
    env |= {"PBS_NODENUM": str(number), "TMPDIR": str(scratch), "OMP_NUM_THREADS": cpus, "NCPUS": cpus}
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    task = subprocess.Popen(argv, cwd=STATE, env=env, start_new_session=True, **streams)
    (running := job / f"{task.pid}.pid").touch()
    return task, running


def signal_tasks(job, number):
    for file in job.glob("*.pid"):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(file.stem), number)


def demux(server, spool, shell):
    """pbs_demux.c copies 256 bytes from each task in turn. It is killed with the job, whatever it has not yet read."""
    tasks = []
    while shell.poll() is None:
        time.sleep(0.001)  # It can lag behind the tasks.
        for ready in select.select([server, *tasks], [], [], 0.05)[0]:
            if ready is server:
                tasks.append(server.accept()[0])
            elif not spool.write(ready.recv(256)):
                tasks.remove(ready)
                ready.close()


def run_job(job, named):
    env = {"PATH": "/usr/bin:/bin", "HOME": str(STATE), "PBS_JOBID": job.name, "PBS_NODEFILE": str(job / "nodefile")}
    env |= {name: value for name, value in os.environ.items() if name == "_GPUACCEPT_MACHINE"}
    (job / "environment").write_text(json.dumps(env))
    with socket.create_server(("127.0.0.1", 0)) as server, (job / "spool").open("ab", buffering=0) as spool:
        (job / "port").write_text(str(server.getsockname()[1]))
        shell, _ = start_task(job, 0, [named["-S"], "-l", job / "script"], spool)
        (job / "started").touch()
        demux(server, spool, shell)
    signal_tasks(job, signal.SIGKILL)
    try:
        shutil.copy(job / "spool", named["-o"])
    finally:
        (job / "finished").touch()


def qsub(arguments):
    options, operands = getopt.getopt(arguments, "N:S:r:j:o:l:q:A:")
    named, resources = dict(options), dict(value.split("=", 1) for key, value in options if key == "-l")
    if operands or named.get("-q", "gpu") != "gpu":
        refuse("Unknown queue", 170)
    if not re.fullmatch(r"\d+:\d\d:\d\d", resources["walltime"]):
        refuse("Illegal attribute or resource value", 166)
    chunks = [dict(each.split("=") for each in chunk.split(":")[1:]) for chunk in resources["select"].split("+")]
    job = STATE / f"{len(list(STATE.glob('*.server'))) + 1}.server"
    job.mkdir()
    (job / "arguments").write_text(json.dumps(arguments))
    (job / "chunks").write_text(json.dumps(chunks))
    lines = (f"{chunk.get('vnode') or chunk['host']}\n" * int(chunk["mpiprocs"]) for chunk in chunks)
    (job / "nodefile").write_text("".join(lines))
    (job / "script").write_text(sys.stdin.read())
    print(job.name, flush=True)
    if comment := next(filter(None, map(why_not, chunks)), None):
        (job / "comment").write_text(comment)
    elif not os.fork():
        os.setsid()
        for descriptor in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        run_job(job, named)


def folded(line):
    """qstat.c breaks a long line in the middle of a word."""
    return "\n\t".join([line[:79], *re.findall(".{1,71}", line[79:])])


def qstat(arguments):
    gone = [name for name in arguments[1:] if (STATE / name / "finished").exists()]
    for name in arguments[1:]:
        if name in gone:
            print(f"qstat: {name} Job has finished, use -x or -H to obtain historical job information", file=sys.stderr)
            continue
        job = STATE / name
        entry = {"job_state": "Q", "queue": "gpu", "Hold_Types": "n"}
        if (job / "started").exists():
            entry |= {"job_state": "R", "comment": "Job run at Thu Jan 01 at 00:00 on (n1:ncpus=96)"}
        elif (job / "comment").exists():
            entry["comment"] = (job / "comment").read_text()
            entry |= {"job_state": "H", "Hold_Types": "s"} if entry["comment"].startswith("job held") else {}
        print(f"Job Id: {name}", *(folded(f"    {key} = {value}") for key, value in entry.items()), "", sep="\n")
    sys.exit(35 if gone else 0)


def qdel(arguments):
    if ((job := STATE / arguments[0]) / "finished").exists():
        refuse("Job has finished", 35)
    if (job / "started").exists():
        signal_tasks(job, signal.SIGTERM)
    else:
        (job / "finished").touch()


def by_host():
    """pbsD_stathost.c adds up the vnodes of a host."""
    for host in dict.fromkeys(node[HOST] for node in NODES.values()):
        vnodes = {name: node for name, node in NODES.items() if node[HOST] == host}
        if len(vnodes) == 1:
            yield from vnodes.items()
            continue
        whole = {}
        for key in {key for node in vnodes.values() for key in node}:
            values = [node[key] for node in vnodes.values() if key in node]
            if key == MEMORY:
                whole[key] = f"{sum(map(kib, values))}kb"
            elif isinstance(values[0], int):
                whole[key] = sum(values)
            else:
                whole[key] = values[0] if len(set(values)) == 1 else "<various>"
        yield host, whole


def pbsnodes(arguments):
    options, hosts = getopt.getopt(arguments, "avoC:")
    named = dict(options)
    if "-a" in named:
        for name, node in NODES.items() if "-v" in named else by_host():
            print(name, *(f"     {key} = {value}" for key, value in node.items()), "", sep="\n")
    for host in hosts:  # It goes by the machine's name, and not by a vnode's.
        if not (vnodes := [node for node in NODES.values() if node["Mom"] == host]):
            sys.exit(f"Error marking node {host} - Unknown node")
        for node in vnodes:
            node |= {"state": "offline"} if "-o" in named else {}
            node |= {"comment": named["-C"][:79]} if "-C" in named else {}
        (STATE / "nodes").write_text(json.dumps(NODES))


def pbsdsh(arguments):
    """Its exit code is 0, whatever that of the task."""
    [(_, index)], program = getopt.getopt(arguments, "n:")
    job = STATE / os.environ["PBS_JOBID"]
    with socket.create_connection(("127.0.0.1", int((job / "port").read_text()))) as output:
        task, running = start_task(job, int(index), program, output)
    if code := task.wait():
        print(f"pbsdsh: task 0x{int(index):08X} exit status {code}")
    running.unlink()


globals()[Path(sys.argv[0]).name](sys.argv[1:])

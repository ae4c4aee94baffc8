"""What a job's threads did between one look and the next."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct

from pytest_gpuaccept.probes import processes
from pytest_gpuaccept.probes.processes import KernelTask, Mount, Quota, SystemCall
from pytest_gpuaccept.probes.sysroot import Sysroot

SATURATED = 0.85
_WORKING = 0.02
_ONE_CORE = 1.15
_RESTING_S = 5
_MOUNTS_EVERY_S = 10
_MOST_DESCRIPTORS = 64
# Where the kernel waits for storage. Other sleeps that cannot be interrupted are for locks, such as the GPU driver's.
_STORAGE_WCHAN = re.compile(
    r"io_schedule|folio_wait|wait_on_page|wait_on_buffer|lock_page|folio_lock|blk_|submit_bio|iomap|jbd2|xlog|"
    r"nfs|rpc_wait|ptlrpc|cl_sync_io|osc_|cxiWait|request_wait_answer|fuse_simple_request|ceph|cifs|p9_"
)


class Wait(Struct, frozen=True):
    """A thread that was found waiting for data."""

    kind: Literal["file", "named pipe", "page"]
    mount: Mount | None = None


class HostLook(Struct, frozen=True):
    """The job's threads since the look before. Loads are in CPUs: 1 is one thread all of the time."""

    running: float = 0
    queued: float = 0  # Ready to run, and waiting for a CPU.
    busiest: float = 0  # Running or queued, of the busiest thread.
    busiest_name: str = ""
    saturated: int = 0  # Threads that never rested.
    cpus: tuple[int, ...] = ()  # Where its working threads may run.
    running_on: dict[int, float] = {}  # By CPU.
    quota_cpus: float | None = None
    throttled_share: float = 0  # Of the quota's periods.
    waits: tuple[Wait, ...] = ()
    read_bytes_per_s: float | None = None
    major_faults_per_s: float = 0
    swapped_bytes: int = 0
    swap_ins_per_s: float = 0  # Pages, on the whole machine.


class _Thread(NamedTuple):
    task: KernelTask
    running_s: float
    queued_s: float
    moved_at_s: float
    wait: Wait | None = None


class _Load(NamedTuple):
    name: str
    running: float
    queued: float

    @property
    def demand(self) -> float:
        return self.running + self.queued


@dataclass
class _Process:
    """The counters at the last look."""

    threads: dict[str, _Thread] = field(default_factory=dict)
    major_faults: int | None = None
    read_bytes: int | None = None
    mounts: dict[int, Mount] = field(default_factory=dict)
    mounts_due_s: float = 0


@dataclass
class _Seen:
    """One look, summed over the processes so far."""

    at_s: float
    taken_s: float
    loads: list[_Load] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    cpus: set[int] = field(default_factory=set)
    running_on: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    read_bytes: int | None = None
    major_faults: int = 0
    swapped_bytes: int = 0


def _wait_in_kernel(state: str, call: SystemCall | None, wchan: str | None) -> Wait | None:
    """Of a thread that neither reads nor writes."""
    is_page_fault = call is not None and call.number == -1
    if _STORAGE_WCHAN.search(wchan or ""):
        return Wait("page" if is_page_fault else "file")
    if state != "D":
        return None
    hidden = wchan in (None, "", "0")
    if is_page_fault:
        return Wait("page") if hidden else None
    is_for_a_file = call.looks_up if call else hidden
    return Wait("file") if is_for_a_file else None


def _load_since(old: _Thread | None, thread: _Thread, tid: str, taken_s: float) -> _Load | None:
    running_s, queued_s = thread.running_s, thread.queued_s
    if old:
        running_s, queued_s = running_s - old.running_s, queued_s - old.queued_s
    elif running_s + queued_s > taken_s:
        return None  # A thread that is new to us may be old, and then its times say nothing of this look.
    if running_s + queued_s <= 0:
        return None
    return _Load(f"{thread.task.name} (thread {tid})", running_s / taken_s, queued_s / taken_s)


class Threads:
    def __init__(self, root: Sysroot) -> None:
        self._root = root
        self._processes: dict[int, _Process] = {}
        self._at_s: float | None = None
        self._quotas: dict[Sysroot, Quota] = {}
        self._swap_ins = 0
        self.remote_mounts: set[Mount] = set()

    def _wait(
        self, process: Sysroot, folder: Sysroot, thread: _Thread, mounts: dict[int, Mount], at_s: float
    ) -> Wait | None:
        state = thread.task.state
        if state not in "DSI":
            return None
        call = processes.read_call(folder)
        if call and (call.reads or call.writes):
            if not (mount := processes.mount_of(process, call.descriptor, mounts)):
                return None
            if state != "S" or mount.is_remote or mount.kind.startswith("fuse"):
                return Wait("file", mount)
            # A local file is waited for in state D. A pipe that brings nothing is only listened to.
            return Wait("named pipe", mount) if call.reads and at_s - thread.moved_at_s < _RESTING_S else None
        return _wait_in_kernel(state, call, folder.text("wchan"))

    def _thread(self, process: Sysroot, tid: str, known: _Process, at_s: float) -> _Thread | None:
        folder, before = process / f"task/{tid}", known.threads.get(tid)
        schedule = processes.read_schedule(folder)
        if before and before.task.state == "S" and not before.wait and schedule == (before.running_s, before.queued_s):
            return before  # Most threads sleep all the time.
        if not (task := processes.read_task(folder)):
            return None
        running_s, queued_s = schedule or (task.cpu_s, 0)
        moved_at_s = before.moved_at_s if before else -_RESTING_S
        if before and running_s != before.running_s:
            moved_at_s = at_s
        thread = _Thread(task, running_s, queued_s, moved_at_s)
        return thread._replace(wait=self._wait(process, folder, thread, known.mounts, at_s))

    def _note_open_files(self, process: Sysroot, known: _Process) -> None:
        if any(mount.is_remote for mount in known.mounts.values()):
            for descriptor in islice(reversed(process.names("fdinfo")), _MOST_DESCRIPTORS):
                read_only = (process.search(f"fdinfo/{descriptor}", r"^flags:\s*(\d+)") or "1")[-1] in "04"
                if read_only and (mount := processes.mount_of(process, descriptor, known.mounts)) and mount.is_remote:
                    self.remote_mounts.add(mount)

    def _throttling(self, pid: int) -> tuple[float | None, float]:
        """The quota that throttled most, or else the smallest; and in which share of its periods it throttled."""
        before, self._quotas = self._quotas, processes.read_quotas(self._root, pid)
        shares = [
            ((now.throttled_periods - old.throttled_periods) / ((now.periods - old.periods) or 1), -now.cpus)
            for group, now in self._quotas.items()
            for old in [before.get(group, now)]
        ]
        return (-max(shares)[1], max(shares)[0]) if shares else (None, 0)

    def _add_threads(self, pid: int, name: str, seen: _Seen) -> None:
        process, known = self._root / f"proc/{pid}", self._processes[pid]
        if due := known.mounts_due_s <= seen.at_s:
            known.mounts, known.mounts_due_s = processes.read_mounts(self._root, pid), seen.at_s + _MOUNTS_EVERY_S
        threads = {tid: t for tid in process.names("task") if (t := self._thread(process, tid, known, seen.at_s))}
        loads = []
        for tid, thread in threads.items():
            if load := _load_since(known.threads.get(tid), thread, tid, seen.taken_s):
                loads.append(load)
                seen.running_on[thread.task.cpu] += load.running
                if load.demand >= _WORKING:
                    seen.cpus.update(processes.allowed_cpus(process / f"task/{tid}"))
        waits = [thread.wait for thread in threads.values() if thread.wait]
        if due or any(not wait.mount for wait in waits):
            self._note_open_files(process, known)
        self.remote_mounts |= {wait.mount for wait in waits if wait.mount and wait.mount.is_remote}
        seen.loads += _merged_if_in_turns(loads, name, pid)
        seen.waits += waits
        known.threads = threads

    def _add_counters(self, pid: int, task: KernelTask, seen: _Seen) -> None:
        process, known = self._root / f"proc/{pid}", self._processes[pid]
        read_bytes = process.search("io", r"^rchar: (\d+)")
        if read_bytes and known.read_bytes is not None:
            seen.read_bytes = (seen.read_bytes or 0) + int(read_bytes) - known.read_bytes
        if known.major_faults is not None:
            seen.major_faults += task.major_faults - known.major_faults
        seen.swapped_bytes += 1024 * int(process.search("status", r"^VmSwap:\s*(\d+)") or 0)
        known.major_faults, known.read_bytes = task.major_faults, int(read_bytes) if read_bytes else None

    def look(self, members: Mapping[int, KernelTask], at_s: float) -> HostLook | None:
        """None the first time, when there is nothing to compare with, and once the job has ended."""
        if not members:
            return None
        first, seen = self._at_s is None, _Seen(at_s, max(at_s - (self._at_s or 0), 1e-3))
        self._at_s = at_s
        self._processes = {pid: self._processes.get(pid) or _Process() for pid in members}
        for pid, task in members.items():
            self._add_threads(pid, task.name, seen)
            self._add_counters(pid, task, seen)
        quota_cpus, throttled_share = self._throttling(main_process(members))
        swap_ins, self._swap_ins = self._swap_ins, int(self._root.search("proc/vmstat", r"^pswpin (\d+)") or 0)
        if first:
            return None
        busiest = max(seen.loads, key=lambda load: load.demand, default=_Load("", 0, 0))
        return HostLook(
            running=sum(load.running for load in seen.loads),
            queued=sum(load.queued for load in seen.loads),
            busiest=busiest.demand,
            busiest_name=busiest.name,
            saturated=sum(load.demand >= SATURATED for load in seen.loads),
            cpus=tuple(sorted(seen.cpus)),
            running_on=dict(seen.running_on),
            quota_cpus=quota_cpus,
            throttled_share=throttled_share,
            waits=tuple(seen.waits),
            read_bytes_per_s=None if seen.read_bytes is None else seen.read_bytes / seen.taken_s,
            major_faults_per_s=seen.major_faults / seen.taken_s,
            swapped_bytes=seen.swapped_bytes,
            swap_ins_per_s=(self._swap_ins - swap_ins) / seen.taken_s,
        )


def main_process(members: Mapping[int, KernelTask]) -> int:
    """The one that has worked most. A launcher may have another cgroup and another environment."""
    return max(members, key=lambda pid: members[pid].cpu_s)


def _merged_if_in_turns(threads: list[_Load], name: str, pid: int) -> list[_Load]:
    """Python's threads take turns. Where they add up to one core and none fills it, they count as one."""
    running, queued = sum(load.running for load in threads), sum(load.queued for load in threads)
    in_turns = SATURATED <= running <= _ONE_CORE and queued < running / 2
    if in_turns and name.startswith("python") and all(load.demand < SATURATED for load in threads):
        return [_Load(f"{name} (process {pid}, whose threads take turns as under the GIL)", running, queued)]
    return threads

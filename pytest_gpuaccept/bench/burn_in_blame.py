"""Whose fault a wrong answer in the burn-in is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.bench.workers import run_jobs, wrong_answer
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.judge.finding import Finding, error, wrong_answers
from pytest_gpuaccept.judge.siblings import majority
from pytest_gpuaccept.loads.burn_in_model import MOVES, Burnt, Trial
from pytest_gpuaccept.loads.model import Job, Placement

_SECOND_LOOK_S = 3
Results = Mapping[str, Burnt]


@dataclass
class Referee:
    bench: Bench
    placements: Mapping[str, Placement]

    def failures(self, results: Results) -> dict[str, Finding]:
        """By GPU, or "node"."""
        kinds = {gpu.name: gpu.kind for gpu in self.bench.gpus}
        alike: dict[object, dict[str, Burnt]] = defaultdict(dict)
        for name, result in results.items():
            alike[kinds.get(name), result.processors][name] = result
        found: dict[str, Finding] = {}
        for group in alike.values():
            alone = self._wrong_alone(group)
            voters = {name: result for name, result in group.items() if name not in alone}
            found |= alone if "node" in alone else alone | self._outvoted(voters) | _refused_by_some(voters)
        if not found and any(result.wrong_sums for result in results.values()):
            message = "Wrong answers: an allreduce gave wrong sums."
            found["node"] = wrong_answers(message, "Take the node out of service.", Fault("answers", "node"))
        return found

    def _again(self, names: Iterable[str], trial: Trial, seconds: float = 0, **files: Any) -> dict[str, Burnt]:
        """Without the devices whose workers failed: what was found stands without them."""
        arguments, deadline_s = {"trial": trial, "seconds": seconds, **files}, self.bench.plan.deadline_s + seconds
        places = {name: self.placements[name] for name in names}
        jobs = [Job(at, "burn_in:repeat", {"device": at.device, **arguments}, deadline_s) for at in places.values()]
        answers = zip(places, run_jobs(self.bench, "burn-in.variety", jobs), strict=True)
        return {name: answer for name, answer in answers if isinstance(answer, Burnt)}

    def _blamed(self, name: str, trial: Trial, how: str, digest: str | None = None) -> dict[str, Finding]:
        gpu = self.placements[name].gpu
        component = name if gpu else "node"
        found = wrong_answer(self.bench, component, f"in {trial}, {how}")
        # On the CPUs the digest depends on the number of threads.
        command = trial.command(gpu, digest if gpu else None)
        return {component: replace(found, action=f"{found.action} To repeat it, run `{command}`.", command=command)}

    def _wrong_alone(self, group: Results) -> dict[str, Finding]:
        """Results that differ from their own repeats, or from the exact answer."""
        found: dict[str, Finding] = {}
        for trial in dict.fromkeys(result.failed for result in group.values() if result.failed):
            wrong = {name: str(result.wrong) for name, result in group.items() if result.failed == trial}
            if len(group) > 1 and not self.bench.sku.cpu_only and trial.kernel not in MOVES:
                again = self._again(group, trial, _SECOND_LOOK_S)
                wrong |= {name: each.wrong for name, each in again.items() if each.wrong and name not in wrong}
                if 2 * len(wrong) > len(group):
                    found["node"] = _of_the_software(trial, sorted(wrong), next(iter(wrong.values())))
                    continue
            for name, how in wrong.items():
                found |= self._blamed(name, trial, how)
        return found

    def _place(self, name: str, trial: Trial, other: str) -> str:
        """Only digests were kept. So one device saves its result, and the other compares its own with that."""
        file = self.bench.scratch / "burn-in-result.pt"
        saved = self._again([other], trial, save=str(file))
        compared = self._again([name], trial, against=str(file)) if saved else {}
        file.unlink(missing_ok=True)
        if name not in compared:
            return "It could not be run again to find the place"
        if how := compared[name].wrong:
            return f"When it ran again, {how}"
        return "When it ran again, the results were equal"

    def _outvoted(self, group: Results) -> dict[str, Finding]:
        """In the first trial on which they disagree."""
        for trial in dict.fromkeys(trial for result in group.values() for trial in result.digests):
            digests = {name: result.digests[trial] for name, result in group.items() if trial in result.digests}
            if len(set(digests.values())) == 1:
                continue
            usual = majority(digests.values()) or self._settled(digests, trial)
            if usual is None:
                return self._tie(digests, trial)
            right = [name for name, digest in digests.items() if digest == usual]
            found: dict[str, Finding] = {}
            for name in (name for name in digests if name not in right):
                how = f"its result differs from that of {counted(len(right), 'sibling')}"
                how += f" (digest {digests[name]}, not {usual}). {self._place(name, trial, right[0])}"
                found |= self._blamed(name, trial, how, usual)
            return found
        return {}

    def _settled(self, digests: Mapping[str, str], trial: Trial) -> str | None:
        """Without a majority: the earlier digest that all of them give at a second try, if there is one."""
        again = self._again(digests, trial)
        now = {again[name].digests.get(trial) if name in again else None for name in digests}
        agreed = now.pop() if len(now) == 1 else None
        return agreed if agreed in digests.values() else None

    def _tie(self, digests: Mapping[str, str], trial: Trial) -> dict[str, Finding]:
        one = next(iter(digests))
        other = next(name for name, digest in digests.items() if digest != digests[one])
        place = self._place(one, trial, other)
        if self.bench.sku.cpu_only:
            found = self._blamed(one, trial, f"two processes got different results. {place}")["node"]
            return {"node": replace(found, action=f"{found.action} Compare its digest with that of a healthy node.")}
        message = f"In {trial}, {one} and {other} got different results, and no majority says which is wrong. {place}."
        action = f"Compare the digests of `{trial.command('0')}` on each GPU, and on a healthy node with this image."
        return {"node": replace(error("hardware", message, action, Fault("disagreement")), wrong_answers=True)}


def _of_the_software(trial: Trial, gpus: list[str], how: str) -> Finding:
    message = (
        f"In {trial}, {how}. That kernel goes wrong on {some(gpus)}. "
        "So many GPUs are seldom faulty at once, and torch or its libraries are the likelier cause."
    )
    action = (
        f"Run `{trial.command('0')}` on another node with the same image. If it is right there, "
        "have this node's power and baseboard examined. If not, try another release of torch."
    )
    return error("image", message, action, Fault("kernel"))


def _refused_by_some(group: Results) -> dict[str, Finding]:
    """A kernel that torch runs on one GPU is not lacking for its sibling."""
    for name, result in group.items():
        for kernel, why in result.refused.items():
            if any(kernel in other.checked for other in group.values()):
                message = f"{kernel} failed on {name}, and ran on its siblings: {why}"
                found = error(
                    "hardware", message, "Read the kernel log. Reset that GPU, and run again.", Fault("load", name)
                )
                return {name: replace(found, no_result=True)}
    return {}

"""Checks, records and runs that are built by hand, and tiny folders of them."""

import hashlib
from pathlib import Path

import msgspec

from pytest_gpuaccept.judge.waivers import granted
from pytest_gpuaccept.record.burn_in import BurnIn, Progress
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Check, Effort, Measurement, Record, SkuIdentity, Waived
from pytest_gpuaccept.record.verdict import conclude
from pytest_gpuaccept.runs.journal import Journal, Settings
from pytest_gpuaccept.runs.run import Run, measured_ids

COPY, RATE, WIDTH = "pcie.host_to_device[gpu0]", "matmul.rate[gpu0]", "health.pcie_width[gpu0]"
XID, BURN_IN = "health.xid[node]", "burn_in.rate[gpu0]"
ASIDE, ASIDE_LATER = "earlier-20200101T000000Z", "earlier-20200102T000000Z"
GRANT = Waived("On order", "Operations", "2099-01-01")
OTHER_SKU = SkuIdentity("other", "sku-2", named=True)


def day(number):
    return f"2020-01-{number:02}T00:00:00Z"


def check(check_id, outcome="passed", **keys):
    return Check(check_id, check_id.partition("[")[2][:-1], outcome, **keys)


def failed(check_id=COPY, **keys):
    return check(check_id, "failed", **{"cause": "hardware", "message": "Slow."} | keys)


def rate(value, least=10, metric="pcie.h2d", **keys):
    """The measurements of a check that has one."""
    return [Measurement(metric, value, "GB/s", min=least, **{"judged": True} | keys)]


def waivers_of(*check_ids):
    return granted([check(each, "waived", waiver=GRANT) for each in check_ids], "n1")


def node(host="n1", uuids="AB", **keys):
    gpus = [GpuIdentity(f"gpu{n}", uuid=uuid, product="H100") for n, uuid in enumerate(uuids)]
    return NodeIdentity(host, **{"gpus": gpus} | keys)


def burn_in(state="running", **progress):
    return BurnIn(day(1), 3600, state, Progress(600, **progress))


def record(*checks, on=1, **keys):
    usual = {"node": node(), "sku": SkuIdentity("ours", "sku-1"), "plan": "mine", "plan_sha256": "plan-1"}
    usual |= {"unfinished": None, "started": day(on), "effort": Effort()}
    conclude(made := Record(checks=[*checks], **usual | keys))
    return made


def run(*checks, at="out", with_others=(), damage=None, sha256=None, follows=(), is_history=False, **keys):
    """The other keys are those of its record."""
    made = Run(Path(at, "result.json"), record(*checks, **keys), measured_ids(checks), [*with_others], sha256, damage)
    made.follows, made.is_history = dict.fromkeys(follows, ""), is_history
    return made


def journal(hosts=("n1", "n2"), settings=None, tasks=(), checks=(), **keys):
    tasks, checks = ({each.id: each for each in given} for given in (tasks, checks))
    return Journal(settings=Settings(hosts=[*hosts], **settings or {}), tasks=tasks, checks=checks, **keys)


def put(file, content=""):
    """Text, or a struct as JSON. Returns the file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else msgspec.json.encode(content))
    return file


def digest_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def sealed(folder):
    """With all that it holds now."""
    names = sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file())
    put(folder / "SHA256SUMS", "".join(f"{digest_of(folder / n)}  {n}\n" for n in names if n != "SHA256SUMS"))
    return folder


def stored(folder, *checks, **keys):
    """The record's file, in a folder without a seal."""
    return put(folder / "result.json", record(*checks, **keys))


def says(text, words):
    """Where there are no words, there must be no text."""
    return text is None if words is None else text is not None and words in text

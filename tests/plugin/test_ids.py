"""The ids that reports and `--collect-only` print select their checks, and no others."""

import argparse

import pytest

from pytest_gpuaccept.plugin.choice import Choice
from pytest_gpuaccept.spec.plan import load_plan
from tests.helpers.runs import run_here

SMALL = "azure-nc48ads-a100-v4"
SITE = """
import pytest
def test_fan(gpu): pass
def test_fan_speed(gpu): pass
@pytest.mark.parametrize("path", ["a b", "a", "x]y, z", "(not) or", "1.5"])
def test_mount(path): pass
class TestPower:
    def test_feeds(self): pass
"""


@pytest.fixture(scope="module")
def ids(tmp_path_factory):
    """Of a node with twelve GPUs, under a plan with everything."""
    folder, found = tmp_path_factory.mktemp("ids"), []
    (folder / "test_rack-7.py").write_text(SITE)
    (folder / "plan.yaml").write_text("extends: vendor\nstages: [{model: swin}]")

    class Listener:
        def pytest_collection_finish(self, session):
            found.append(session.config.pluginmanager.get_plugin("gpuaccept-collection").named([]))

    node = ["--gpuaccept-simulate=h100-sxm", "--gpuaccept-gpus=12", "--gpuaccept-plan=plan.yaml"]
    assert run_here(folder, *node, "--collect-only", "-qq", "test_rack-7.py", plugins=[Listener()]) == 0
    return found[0]


def choice(ids, keyword="", arguments=(), deselect=()):
    return Choice(argparse.Namespace(keyword=keyword, markexpr="", file_or_dir=arguments, deselect=deselect), ids)


def selected(ids, **options):
    chosen = choice(ids, **options)
    return [check.id for item, check in ids.checks.items() if not chosen.dropped_by(item)]


def test_each_id_names_its_own_check_alone(ids):
    assert {"dcgm", "models", "rack-7", "matmul"} <= {check.id.partition(".")[0] for check in ids.checks.values()}
    for item, check in ids.checks.items():
        assert ids.named_by(check.id) == ids.named_by(item.nodeid) == {item}


def test_any_id_of_a_site_can_stand_in_an_expression(ids):
    own = {item: check.id for item, check in ids.checks.items() if check.id.startswith("rack-7.mount")}

    assert len(own) == 5
    for item, check_id in own.items():
        for word in (check_id, item.nodeid):
            assert list(filter(lambda each: not choice(ids, f"({word})").dropped_by(each), own)) == [item]


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [
        ("pcie.link[gpu1]", ["pcie.link[gpu1]"]),
        ("gpuaccept/test_pcie.py::test_link[gpu1]", ["pcie.link[gpu1]"]),
        ("rack-7.fan", [f"rack-7.fan[gpu{n}]" for n in range(12)]),
        ("rack-7.fan and not (rack-7.fan[gpu0] or gpu1)", [f"rack-7.fan[gpu{n}]" for n in range(2, 10)]),
        ("pcie.link[gpu1, gpu10]", ["pcie.link[gpu1]", "pcie.link[gpu10]"]),
        ("not pcie.link and rack-7.TestPower_feeds", ["rack-7.TestPower_feeds[node]"]),
        ("pcie.link[gpu0, gpu1 and 10 more]", [f"pcie.link[gpu{n}]" for n in range(12)]),
        ("matmul.rate[gpu1] and fp16", ["matmul.rate[gpu1-fp16]"]),
        ("matmul.rate[bf16] and gpu2", ["matmul.rate[gpu2-bf16]"]),
        # Words that are no ids mean what they do in pytest.
        ("test_pcie.py and test_link and gpu1", [f"pcie.link[gpu{n}]" for n in (1, 10, 11)]),
        ("mount and 1.5", ["rack-7.mount[node-1.5]"]),
    ],
)
def test_an_expression_selects(ids, keyword, expected):
    assert selected(ids, keyword=keyword) == expected
    assert not choice(ids, keyword).unmatched()


@pytest.mark.parametrize("word", ["rack-7.fan", "test_rack-7.py::test_fan"])
def test_a_name_is_not_taken_for_the_start_of_a_longer_one(ids, word):
    fans = {f"rack-7.fan[gpu{n}]" for n in range(12)}

    assert set(selected(ids, arguments=[word])) == fans
    assert set(selected(ids)) - set(selected(ids, deselect=[word])) == fans


@pytest.mark.parametrize(
    ("word", "plan", "said"),
    [
        ("pcie.link[gpu12]", "vendor", "only for gpu0, gpu1"),
        ("pcie.link[gpu1, gpu12]", "vendor", "only for gpu0, gpu1"),
        ("gpuaccept/test_pcie.py::test_link[gpu12]", "vendor", "only for gpu0, gpu1"),
        ("pcie.lin", "vendor", "Did you mean 'pcie.link'?"),
        ("burn_in.rate[gpu0]", "quick", "not in plan quick. Add --gpuaccept-plan with one of these: burn-in"),
        ("rdma.loopback", "vendor", "nothing to check"),
        ("fabric.link[n1+n2]", "vendor", "Only `gpuaccept fleet`"),
    ],
)
def test_an_id_that_names_nothing_says_why(ids, word, plan, said):
    assert [(each.word, each.is_wanted) for each in choice(ids, f"not gpu0 and {word}").unmatched()] == [(word, True)]
    assert [each.is_wanted for each in choice(ids, f"not (gpu0 or {word})").unmatched()] == [False]
    assert said in " ".join(ids.why_no_match(word, load_plan(plan)))


def test_an_id_among_the_arguments_is_partial_and_the_last_failed_are_among_it(gpuaccept):
    inforom = "gpuaccept/test_health.py::test_inforom"
    first = gpuaccept(f"{inforom}[gpu1]", "health.sram[gpu0]", simulate=f"{SMALL}:inforom=1", plan="quick")
    assert (first.verdict, set(first.checks)) == ("rejected", {"health.inforom[gpu1]", "health.sram[gpu0]"})

    again = gpuaccept("--lf", "-k", "health.inforom", simulate=SMALL, plan="quick")
    assert (again.verdict, list(again.checks)) == ("partial", ["health.inforom[gpu1]"])


def test_under_xdist_an_id_that_names_nothing_is_incomplete(gpuaccept):
    run = gpuaccept("-n2", "-k", "health.sram[gpu1] or health.sram[gpu2]", simulate=SMALL, plan="quick", process=True)

    assert (run.code, set(run.checks)) == (10, {"health.sram[gpu1]", "run.selection[node]"})
    assert "health.sram[gpu2] names no check" in run.checks["run.selection[node]"]["message"]


def test_an_id_that_the_environment_picks_is_no_choice_of_the_user(gpuaccept, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "health.sram[gpu0]")

    assert gpuaccept(simulate=SMALL, plan="quick").verdict == "incomplete"

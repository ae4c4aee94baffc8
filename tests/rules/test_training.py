"""What the ranks of a training job show, on both sides of each limit."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.loads.model import Result, Series
from pytest_gpuaccept.rules import training
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.workloads import Training
from tests.helpers.parts import FAILED, PASSED, SETUP_ERROR, WARNING, verdict, verdicts

JOB = Training("bert-base", "full", 24, 512, steps=10, warmup=2, precision="bf16", shards=0, learning_rate=1e-4)
FALLING = [9 - 0.5 * step for step in range(12)]


def ranks(*changes):
    """One rank for each change. Without one it computes for 80 ms of each 100."""
    usual = {"step_s": [0.1] * 10, "compute_s": [0.08] * 10, "loss": FALLING, "own_digest": "a", "whole_digest": "a"}
    made = {}
    for rank, change in enumerate(changes):
        own = usual | change
        series = {key: Series([own.pop(key)]) for key in ("step_s", "compute_s", "loss")}
        made[f"gpu{rank}"] = Result(series, own)
    return made


def computing(*milliseconds):
    return ranks(*({"compute_s": [ms / 1000] * 10} for ms in milliseconds))


def blamed(blame):
    return blame and (verdict(blame.finding), str(blame.finding.fault), blame.names)


@pytest.mark.parametrize(
    ("reached", "precision", "expected", "words"),
    [
        ([12, 12], "bf16", None, ""),
        ([12, 11], "bf16", (FAILED, "gpu1:answers", ("gpu1",)), "step 12, first on gpu1"),
        ([0, 1], "fp16", (FAILED, "gpu0:answers", ("gpu0",)), "step 1, first"),
        ([5, 5, 6, 6], "bf16", (FAILED, "node:answers", ("gpu0", "gpu1")), "first on"),
        ([5, 5, 6], "bf16", (FAILED, "node:answers", ()), "on 2 ranks at once"),
        ([1, 1], "bf16", (FAILED, "node:answers", ()), "on all ranks at once"),
        ([0, 0], "bf16", (SETUP_ERROR, "training:loss", ()), "on all ranks"),
        ([5, 5], "fp16", (SETUP_ERROR, "training:loss", ()), "on all ranks"),
        ([5], "bf16", (FAILED, "gpu0:answers", ("gpu0",)), "first on gpu0"),
        ([0], "bf16", (SETUP_ERROR, "training:loss", ()), "step 1,"),
    ],
)
def test_whose_loss_is_not_finite(reached, precision, expected, words):
    results = ranks(*({"loss": FALLING[:steps]} for steps in reached))
    blame = training.loss_is_finite(replace(JOB, precision=precision), results)

    assert blamed(blame) == expected
    assert not blame or (words in blame.finding.message and blame.finding.wrong_answers == (expected[0] == FAILED))


@pytest.mark.parametrize(
    ("losses", "falls"),
    [([9, 1, 8.9, 8.9, 8.9, 20, 20], True), ([9, 1, 1, 9, 9, 9, 1, 1], False), ([9, 20, 20, 1, 1, 1, 20, 20], True)],
)
def test_the_median_of_the_last_five_losses_is_below_the_first(losses, falls):
    blame = training.loss_falls(JOB, ranks({"loss": losses}))

    assert blamed(blame) == (None if falls else (SETUP_ERROR, "training:loss", ()))


@pytest.mark.parametrize(
    ("whole", "own", "shards", "expected"),
    [
        ("aaa", "abc", 0, None),
        ("aab", "aab", 0, (FAILED, "gpu2:answers", ("gpu2",))),
        ("aabb", "aabb", 0, (FAILED, "node:answers", ())),
        ("aaaabb", "xyxyxz", 2, (FAILED, "gpu5:answers", ("gpu5",))),
        ("aaab", "xyxy", 2, (FAILED, "gpu3:answers", ("gpu3",))),
        ("aab", "xyx", 0, (FAILED, "gpu1:answers", ("gpu1",))),
    ],
)
def test_whose_weights_differ(whole, own, shards, expected):
    results = ranks(*({"whole_digest": a, "own_digest": b} for a, b in zip(whole, own, strict=True)))

    assert blamed(training.replicas_agree(replace(JOB, shards=shards), results)) == expected


@pytest.mark.parametrize(
    ("milliseconds", "size", "names", "words"),
    [
        ([80, 80, 83.9], "full", (), ""),
        ([80, 80, 84.1], "full", ("gpu2",), "A straggler holds"),
        ([70, 80, 99], "full", ("gpu2",), "the others take 80"),
        ([80, 88], "full", ("gpu1",), "88 ms on gpu1, where the others take 80"),
        ([80, 80, 80, 90, 95], "full", ("gpu4", "gpu3"), "Stragglers hold"),
        ([20, 20, 49.9], "tiny", (), ""),
        ([20, 20, 50.1], "tiny", ("gpu2",), "tiny BERT"),
    ],
)
def test_a_straggler_computes_5_percent_longer_or_on_a_tiny_model_2_5_times(milliseconds, size, names, words):
    blame = training.stragglers(replace(JOB, size=size), computing(*milliseconds))

    assert (blame.names if blame else ()) == names
    assert not blame or (verdict(blame.finding) == WARNING and words in blame.finding.message)


@pytest.mark.parametrize(("milliseconds", "share"), [([50, 75], 0.25), ([50, 120], 0)])
def test_waiting_for_the_slowest_rank_is_no_communication(milliseconds, share):
    assert training.communication_share(computing(*milliseconds)) == pytest.approx(share)


def assessed(results, limits=None, **options):
    stated = {f"training.{name}": Limit("", "an order", "ours.yaml", **keys) for name, keys in (limits or {}).items()}
    return training.assess(JOB, results, on_gpus=True, limit=stated.get, **options)


def figures(result):
    return {entry.metric.removeprefix("training."): entry.value for entry in result.measurements}


def test_the_figures_and_their_details():
    usual = {"energy_j": 1800, "peak_bytes": 1 << 30, "step_s": [0.09, 0.11] * 5, "torch": "2.8"}
    result = assessed(ranks(usual, usual | {"peak_bytes": 2 << 30, "compute_s": [0.082] * 10}), peak_tflops=312)
    details = {
        "sequence": 512,
        "ranks": 2,
        "parallelism": "DDP",
        "torch": "2.8",
        "step_ms": 100,
        "longest_step_ms": 110,
        "compute_ms": 81,
        "slowest_rank": "gpu1",
        "slowest_compute_ms": 82,
        "energy_kwh": 0.001,
        "first_loss": 9,
        "last_loss": 3.5,
    }

    assert figures(result) == pytest.approx(
        {
            "bert_base": 484.85,
            "step_spread": 14.826,
            "peak_memory": 2,
            "mfu": 27.98,
            "energy": 7.5,
            "communication": 17.17,
        },
        rel=1e-3,
    )
    assert details.items() <= result.measurements[0].details.items()
    assert (verdicts(result.findings), result.faulty, result.stragglers) == ([PASSED], (), ())


def test_what_is_unknown_is_absent():
    assert list(figures(assessed(ranks({})))) == ["bert_base", "step_spread"]
    assert "peak_memory" not in figures(assessed(ranks({"peak_bytes": 1}, {})))


@pytest.mark.parametrize(("peak_tflops", "expected"), [(80, PASSED), (79, SETUP_ERROR)])
def test_over_10_percent_above_the_peak_is_a_wrong_measurement(peak_tflops, expected):
    result = assessed(ranks({}), peak_tflops=peak_tflops)  # It does 87.3 TFLOPS.

    assert verdicts(result.findings) == [expected]
    assert result.measurements[0].ceiling == (None if expected == PASSED else pytest.approx(217.2, rel=1e-3))


@pytest.mark.parametrize(
    ("limits", "because", "expected", "action"),
    [
        ({"bert_base": {"min": 241}}, None, [FAILED], ""),
        ({"bert_base": {"min": 241}}, "it has one GPU", [PASSED], ""),
        ({"step_spread": {"max": 5, "higher_is_better": False}}, None, [PASSED, PASSED], ""),
        ({"step_spread": {"max": 5, "higher_is_better": False}}, "it has one GPU", [PASSED], ""),
        ({"mfu": {"min": 20}}, None, [PASSED, SETUP_ERROR], "SKU file."),
        ({"energy": {"max": 20}}, None, [PASSED, SETUP_ERROR], "'steps'."),
        ({"mfu": {"min": 20}}, "it has one GPU", [PASSED], ""),
    ],
)
def test_limits_apply_unless_something_says_why_not(limits, because, expected, action):
    findings = assessed(ranks({}), limits, not_judged_because=because).findings

    assert verdicts(findings) == expected and findings[-1].action.endswith(action)


@pytest.mark.parametrize(
    ("change", "expected", "faulty"),
    [
        ({"loss": FALLING[:5]}, FAILED, ("gpu2",)),
        ({"whole_digest": "b"}, FAILED, ("gpu2",)),
        ({"loss": list(range(0, 60, 5))}, SETUP_ERROR, ()),
    ],
)
def test_the_speed_of_a_training_that_went_wrong_is_not_judged(change, expected, faulty):
    result = assessed(ranks({}, {}, change), {"bert_base": {"min": 9999}})

    assert (verdicts(result.findings), result.faulty) == ([expected, PASSED], faulty)


def test_a_straggler_and_the_slow_job_are_one_fault():
    result = assessed(computing(80, 80, 95), {"bert_base": {"min": 9999}, "mfu": {"min": 20}})
    slow = Fault("slow", "gpu2")

    assert [(verdict(each), each.fault) for each in result.findings] == [
        (WARNING, slow),
        (FAILED, slow),
        (SETUP_ERROR, None),
    ]
    assert result.stragglers == ("gpu2",) and result.measurements[0].details["stragglers"] == "gpu2"


def test_the_details_are_rounded():
    third = {"step_s": [1 / 3] * 10, "compute_s": [1 / 30] * 10, "loss": [10 / 3] + [1 / 3] * 11, "energy_j": 1.2e6}
    details = assessed(ranks(third)).measurements[0].details

    assert [details[key] for key in ("step_ms", "longest_step_ms")] == [333.33, 333.33]
    assert [details[key] for key in ("compute_ms", "slowest_compute_ms")] == [33.33, 33.33]
    assert [details[key] for key in ("first_loss", "last_loss", "energy_kwh")] == [3.3333, 0.3333, 0.333333]


def test_a_loss_that_rises_is_told_from_its_first_value():
    assert "from 1 to 3." in training.loss_falls(JOB, ranks({"loss": [1, 2, 3, 4, 5]})).finding.message


def test_steps_and_their_computing_times_must_pair_up():
    with pytest.raises(ValueError, match="longer"):
        training.communication_share(ranks({"compute_s": [0.08] * 9}))

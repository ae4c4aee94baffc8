"""The tables of nccl-tests, and which collective each is of."""

import pytest

from pytest_gpuaccept.parsers.nccl import parse_nccl_tests
from tests.helpers.manifests import numbers
from tests.helpers.nccl_logs import PROGRAMS, abort, opening, run


def test_nccl_tests(manifest):
    for name, text, expected in manifest("nccl-tests"):
        [test] = parse_nccl_tests(text)
        if expected.startswith("FAIL"):
            assert (test.rows, test.ranks, len(test.failures)) == (((), 8, 6) if "busy" in name else ((), 0, 1))
            continue
        last = test.rows[-1]
        pattern = (
            r"(\d+) ranks on (\d+) host.*; (\d+) rows; largest size (\d+) B: "
            r"busbw (\S+) out-of-place, (\S+) in.*avg busbw (\S+); out of bounds (\d+)"
        )
        read = [
            test.ranks,
            len(test.hosts),
            len(test.rows),
            last.size_bytes,
            last.busbw,
            last.in_place_busbw,
            test.average_busbw,
            test.out_of_bounds,
        ]
        assert read == numbers(pattern, expected), name
        assert test.collective == name.partition("-")[0]
        assert {row.size_bytes: row.wrong for row in test.rows if row.wrong} == (
            {1048576: 128} if "wrong-results" in name else {}
        )
        assert (last.wrong is None) == ("old" in name)


def names(text):
    return [test.collective for test in parse_nccl_tests(text)]


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_marks_of_a_table_name_its_collective(program, gpus):
    name, table = program.replace("_", ""), run(program, 40, gpus=gpus)

    assert names(table) == ["other" if program in ("gather", "scatter") else name]
    assert names(f"== {program}_perf ==\n{table}") == [name]


@pytest.mark.parametrize(
    ("banner", "name"),
    [
        ("+ mpirun -np 16 ./build/gather_perf -b 8 > scatter.log", "gather"),
        ("Running Scatter\nsome remark", "scatter"),
        ("tests: gather_perf scatter_perf", "other"),
        ("gather_perf finished", "other"),
        ("== all_gather_perf ==", "other"),
    ],
)
def test_a_banner_names_only_the_next_run_and_only_if_its_table_agrees(banner, name):
    table = run("gather", 90)

    assert names(f"{table}{banner}\n{table}{table}") == ["other", name, "other"]
    assert names(f"{opening()}{abort()}{banner}\n{table}")[1] == name


@pytest.mark.parametrize("prefix", ["[0] ", "0: ", " 0: ", "00: ", "[1,0]<stdout>:", "[rank0]:"])
def test_a_prefix_within_a_row_changes_nothing(prefix):
    for program in ("all_reduce", "sendrecv", "broadcast"):
        [plain], [labelled] = (parse_nccl_tests(run(program, 5.31, inner=each)) for each in ("", prefix))
        assert (labelled.collective, labelled.damage, labelled.rows[0].busbw) == (plain.collective, None, 5.31)

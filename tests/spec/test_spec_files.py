"""SKU and plan files as people write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.sku import load_sku

CLEAN = (
    "name: ours\nextends: azure-nd96asr-v4\nlimits:\n  stream.triad: {min: 280 GB/s, warn: 290 GB/s, source: "
    '"annex B"}\n'
)
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.fixture
def write(tmp_path):
    def write(content, name="ours.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"```yaml\n{CLEAN}```\n",
        CLEAN.replace("\n", " \t\n"),
        f"# Grüße\n---\n{CLEAN}...\n".encode("cp1252"),
        CLEAN.replace("280 GB/s", "280\xa0GB/s"),
        *(
            CLEAN.replace("280 GB/s", each)
            for each in (
                "280GB/s",
                "0.28 TB/s",
                "2.8e2 GB/s",
                "28e1",
                '"280"',
                "280",
                "'280 GB/s'",
                "280000 MB/s",
                "280_000 MB / s",
            )
        ),
        *(
            CLEAN.replace("azure-nd96asr-v4", each)
            for each in ("Standard_ND96asr_v4", "STANDARD_ND96ASR_V4", "Azure-ND96asr-v4")
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(write, content):
    sku, clean = load_sku(write(content)), load_sku(write(CLEAN, "clean.yaml"))

    assert sku.limit("stream.triad").min == 280
    assert sku.sha256 == clean.sha256


def with_limit(entry):
    return f"name: ours\nlimits:\n  stream.triad: {entry}\n"


@pytest.mark.parametrize(
    ("content", "line", "says"),
    [
        ("name: ours\nlimts: {}", 2, "Did you mean 'limits'?"),
        (with_limit("{minn: 3}"), 3, "Did you mean 'min'?"),
        (with_limit("{min:3}"), 3, "space after the colon"),
        ("limits:\n  stream.traid: {min: 3}", 2, "Did you mean 'stream.triad'?"),
        ("limits:\n  stream.triad: {min: 3}\n  stream.triad: {min: 4}", 3, "given twice, first on line 2"),
        ("limits:\n\tstream.triad: {min: 3}", 2, "a tab"),
        (with_limit("{min: 280 TFLOPS}"), 3, "Write GB/s"),
        (with_limit("{min: 280 Gb/s}"), 3, "Write GB/s"),
        (with_limit("{min: 280 GB}"), 3, "Write GB/s"),
        (with_limit("{min: 280 gb/s}"), 3, "bytes or bits"),
        (with_limit("{min: 1,5 GB/s}"), 3, "without a comma"),
        (with_limit("{min: 1,5}"), 3, "without a comma"),
        (with_limit("\n    min: 1,5 GB/s"), 4, "Write '1.5 GB/s' or '15 GB/s'"),
        *(
            (with_limit(f"{{min: {bad}}}"), 3, "not a finite number")
            for bad in (".nan", "NaN GB/s", ".inf", "1e999", "true", "1 000")
        ),
        (with_limit("{min: -3}"), 3, "negative"),
        (with_limit("{min: }"), 3, "has no value"),
        (with_limit("{min: none, warn: 3}"), 3, "has no value"),
        (with_limit("{source: x}"), 3, "sets no limit"),
        (with_limit(""), 3, "sets no limit"),
        (with_limit("280 GB/s"), 3, "{min: ...}"),
        (with_limit("{min: 280, warn: 270}"), 3, "fail before it warns"),
        (with_limit("{min: 280, max: 270}"), 3, "Swap"),
        (with_limit("{min: 280, size: 1 GiB}"), 3, "only collectives"),
        (with_limit("{min: !!python/object:os.system 3}"), 3, "not supported"),
        ("name: ours\nextends: ours.yaml", 2, "loop"),
        ("name: ours\nextends: azure-nd96-v4", 2, "Did you mean 'azure-nd96asr-v4'?"),
        ("gpus:\n  model: h100", 2, "GPU model"),
        ("gpus: {count: 2.5}", 1, "whole number"),
        ("gpus: {count: 1, pci: [nowhere]}", 1, "PCI address"),
        ("extends: azure-nd96asr-v4\nnics:\n  pci: ['0101:00:00.0']", 3, "nics.count is 8"),
        ("numa:\n  distances: [[10, 20], [20, 10]]", 2, "numa.distances needs numa.count. Add 'count: 2'"),
        ("memory: {total: 900}", 1, "no unit"),
        ("software:\n  driver: newest", 2, "version range"),
        ("software:\n  driver: >=535", 2, "quote text"),
        ("require: [dcmg]", 1, "Did you mean 'dcgm'?"),
        ("unsourced: [numa.distance]", 1, "cannot be marked"),
        ("name: a\n---\nname: b", 3, "second YAML document"),
        ("", 1, "holds no settings"),
        ("- a\n- b", 1, "holds no settings"),
        ("name: a\x00", 1, "control character"),
        ("name: &a [*a]", 1, "no finished anchor"),
        ("name: " + "[" * 100_000, 1, "deeper than 16"),
        (BOMB, 5, "aliases included"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_slip_names_file_line_and_remedy(write, content, line, says):
    with pytest.raises(BadInput) as refusal:
        load_sku(write(content))

    assert f"ours.yaml:{line}: " in str(refusal.value)
    assert says in str(refusal.value)


def test_a_huge_file_is_refused_before_it_is_read():
    with pytest.raises(BadInput, match="limit of 256 KiB"):
        load_sku("/dev/zero")


def test_a_loop_through_two_files_is_spelled_out(write):
    write("extends: ours", "other.yaml")
    with pytest.raises(BadInput, match=r"ours\.yaml -> other\.yaml -> ours\.yaml"):
        load_sku(write("extends: other.yaml"))


def test_an_entry_replaces_the_inherited_one_whole_and_sections_merge(write):
    sku = load_sku(
        write(
            "extends: azure-nd96asr-v4\ngpus: {pcie_width: 8}\nlimits:\n  pcie.h2d: {min: 10}\n  pcie.d2h: none\n"
            "  matmul.fp32: none"
        )
    )

    assert (sku.limit("pcie.h2d").min, sku.limit("pcie.h2d").warn) == (10, None)
    assert sku.limit("pcie.d2h") is sku.limit("matmul.fp32") is None
    assert (sku.name, sku.declared.gpus.count, sku.declared.gpus.pcie_width) == ("ours", 8, 8)
    assert sku.limit("memory.latency").origin.startswith("azure-nd96asr-v4.yaml:")


def test_a_figure_that_the_child_states_is_no_longer_unsourced(write):
    own = load_sku(write("extends: azure-nd96asr-v4\nnuma: {distances: [[1,2,3,4],[1,2,3,4],[1,2,3,4],[1,2,3,4]]}"))

    assert own.is_firm("numa.distances")
    assert not load_sku(write(CLEAN)).is_firm("numa.distances")


def test_anchors_and_values_that_yaml_would_mangle(write):
    sku = load_sku(
        write(
            "gpus: {count: 1, pci: [0001:00:00.0]}\nsoftware: {driver: 535.10}\nlimits:\n  pcie.h2d: &a {min: "
            "1e3 MB/s}\n  pcie.d2h: {<<: *a, warn: 2}"
        )
    )

    assert sku.declared.gpus.pci == ("0001:00:00.0",)
    assert sku.declared.software.driver.admits("535.10.03") and not sku.declared.software.driver.admits("535.1.0")
    assert (sku.limit("pcie.d2h").min, sku.limit("pcie.d2h").warn) == (1, 2)


@pytest.mark.parametrize(
    ("metric", "entry", "expected"),
    [
        ("rdma.gpu.write", "{min: 22.5 GB/s}", ("Gb/s", 180, None, None)),
        ("matmul.bf16", "{reference: 2e5 GFLOPS}", ("TFLOPS", 170, 190, None)),
        ("memory.latency", "{reference: 0.1 us}", ("ns", None, 105, 115)),
        ("stream.triad", "{min: 100 GiB/s, unsourced: yes}", ("GB/s", None, 107.3741824, None)),
        ("site.copy", "{min: 500 MB/s}", ("GB/s", 0.5, None, None)),
        ("site.mount", "{max: 20 ms}", ("s", None, None, 0.02)),
        ("site.rate", "{min: 3 images/s}", ("images/s", 3, None, None)),
    ],
)
def test_limits_are_kept_in_the_units_of_the_record(write, metric, entry, expected):
    limit = load_sku(write(f"limits:\n  {metric}: {entry}")).limit(metric)

    assert (limit.unit, limit.min, limit.warn, limit.max) == expected


def test_a_plan_inherits_and_takes_times_in_any_unit(write):
    plan = load_plan(write("extends: full\nexclude: [disk, pcie.all_*]\nburn_in: 2 h"))

    assert (plan.name, plan.burn_in_s, plan.declared.dcgm_level) == ("ours", 7200, 3)
    assert [plan.includes(check) for check in ("pcie.link", "pcie.all_at_once", "disk.rate")] == [True, False, False]


@pytest.mark.slow
def test_a_plan_that_names_only_dcgms_tests_runs_dcgm(write):
    plan = load_plan(write("checks: [health, dcgm.diag]"))

    assert (plan.dcgm_level, plan.includes("dcgm.run"), load_plan("quick").dcgm_level) == (2, True, 0)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 6), st.text(" \n:,{}[]&*!|>'\"#-.e1?%@\u2028\x85\ufffe", max_size=5))
def test_no_edit_gives_a_traceback(tmp_path_factory, at, cut, typed):
    path = tmp_path_factory.getbasetemp() / "edited.yaml"
    path.write_text(CLEAN[:at] + typed + CLEAN[at + cut :])
    try:
        assert len(load_sku(str(path)).sha256) == 64
    except BadInput as refusal:
        assert "edited.yaml:" in str(refusal)

"""The manual: its examples run, its options exist, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.launchers import direct
from pytest_gpuaccept.spec.sku import load_sku_file
from pytest_gpuaccept.vendors.nvidia.cuda import install_line
from tests.helpers.cloned_runs import answering_in_this_process
from tests.helpers.docs import blocks
from tests.helpers.services import program

HOME = Path(__file__).parents[2]
PAGES = [HOME / "README.md", HOME / "CHANGELOG.md", *sorted((HOME / "docs").rglob("*.md"))]


@pytest.fixture
def example_files(pytester):
    """Writes each example that starts with its file name into the current folder."""
    for page in PAGES:
        for name, content in re.findall(r"```\w+\n# (\S+\.\w+)\n(.*?)```", page.read_text(), re.DOTALL):
            (pytester.path / name).parent.mkdir(parents=True, exist_ok=True)
            (pytester.path / name).write_text(content)


def test_the_example_files_work(gpuaccept, example_files):
    site = gpuaccept("checks", simulate="azure-nd96asr-v4", sku="storage.yaml", plan="software")
    own = gpuaccept("-m", "stream or inventory", simulate="azure-nd96asr-v4", sku="ours.yaml")
    plan = gpuaccept("-m", "software", simulate="azure-nd96asr-v4", plan="overnight.yaml")

    assert site.verdict == "accepted" and site.measurement("storage.scratch_space[node]")["judged"]
    assert own.measurement("stream.bandwidth[node-triad]")["min"] == 280
    assert plan.record["plan"] == "overnight"


def test_the_sku_of_a_new_machine_is_valid_and_leaves_nothing_undeclared(gpuaccept, example_files, capsys):
    assert main(["sku", "check", "l40s-server.yaml"]) == 0
    assert capsys.readouterr().out == "l40s-server.yaml: ok\n"

    sku = load_sku_file(Path("l40s-server.yaml"))
    assert sku.declared.extends is None and sku.undeclared == []
    assert sku.limit("matmul.burst.bf16").min and sku.limit("pcie.h2d").derived
    assert gpuaccept(simulate="l40s-server.yaml", sku="l40s-server.yaml", plan="quick").verdict == "accepted"


def test_the_table_of_torch_builds_agrees_with_the_advice_of_a_run():
    page = (HOME / "docs/installation.md").read_text()
    rows = re.findall(r"^\| (Blackwell|Older).* \| (before )?(\d+).* \| `(cu\d+)` \|$", page, re.MULTILINE)

    assert len(rows) == 4
    for gpu, before, driver, build in rows:
        major = int(driver) - 1 if before else int(driver)
        capability = (10, 0) if gpu == "Blackwell" else (9, 0)
        assert f"/whl/{build}`" in install_line(f"{major}.0", [capability])


def walk_through(example, capsys):
    """A line that fails says so in its comment. `gpuaccept` runs in this process, which is quicker."""
    said = ""
    for line in example.replace("\\\n", "").splitlines():
        words, expected = shlex.split(line, comments=True), re.search(r"# exits (\d+)", line)
        if words[0] == "gpuaccept":
            code = main(words[1:])
            said += "".join(capsys.readouterr())
        else:
            env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
            done = subprocess.run(["bash", "-c", line], env=env, capture_output=True, text=True)
            code, said = done.returncode, said + done.stdout + done.stderr
        assert code == (int(expected[1]) if expected else 0), said
    return said


@pytest.mark.slow
def test_the_gate_of_an_image_catches_the_regression(pytester, capsys):
    [example] = blocks("guides/image.md", "sh")

    said = walk_through(example, capsys)

    assert "driver: " in said and re.search(r"WORSE +matmul.bf16 +gpu3 .* -10\.\d%", said)


@pytest.mark.slow
def test_the_walk_from_a_failure_ends_in_a_repaired_node(pytester, capsys):
    said = walk_through("".join(blocks("guides/failed.md", "sh")), capsys)

    assert "FAILED pcie.host_to_device[gpu3] (hardware)" in said and Path("claim.tar.gz").exists()
    assert "NOT VERIFIED: it is simulated, so it certifies no hardware.\n" in said


@pytest.mark.slow
def test_the_walk_through_a_fleet_ends_with_all_nodes_accepted(pytester, capsys, monkeypatch):
    monkeypatch.setattr(direct, "Local", answering_in_this_process(pytester))

    said = walk_through("".join(blocks("guides/fleet.md", "sh")), capsys)

    assert "1 rejected, 3 accepted" in said and ": 4 accepted" in said


@pytest.mark.slow
def test_the_walk_from_a_contract_ends_in_a_signed_delivery(pytester, example_files, chromium, capsys, monkeypatch):
    """With five nodes, a shorter burn-in, and plans that hold little more than the contract needs."""
    needed = "inventory.gpu_count, pcie.host_to_device, matmul.rate"
    large = f"extends: delivery\nchecks: [{needed}, nccl.allreduce, burn_in.gpu_answers]"
    pytester.makefile(".yaml", large=large, small=f"checks: [{needed}]")
    *walk, later = (block.replace("01-16", "01-05") for block in blocks("guides/delivery.md", "sh"))

    said = walk_through("".join(walk).replace("plan delivery", "plan large.yaml").replace("2min", "20s"), capsys)
    monkeypatch.setattr(direct, "Local", answering_in_this_process(pytester))  # Quicker than five more Pythons.
    said += walk_through(later.replace("standard", "small.yaml"), capsys)
    with tarfile.open("claim.tar.gz") as archive:
        summaries = [archive.extractfile(each).read().decode() for each in archive if each.name.endswith("summary.txt")]
        logs = [name for name in archive.getnames() if "between_the_nodes/fleet/tasks/pair-" in name]

    assert (
        "2 rejected, 3 accepted. 1 finding on the fleet" in said
        and "5 nodes, 40 x H100 SXM: 5 accepted. Waived: " in said
    )
    assert (
        "signed by operations.pub" in said and "NOT VERIFIED: it is simulated, so it certifies no hardware.\n" in said
    )
    assert [re.search(r"Contract: .*\((clause .*)\)", each)[1][-3:] for each in summaries] == ["4.1", "3.2", "3.2"]
    assert "plan large, SKU order-4711" in summaries[0] and logs
    assert re.search(r"gpu05.*matmul.bf16|matmul.bf16.*gpu05", said.partition("NOT VERIFIED")[2])
    with chromium(pytester.path / "delivery/fleet.html") as page:
        assert page.inner_text("h1") == "ACCEPTED with 1 waiver"
        assert "plan large (burn-in 20 s)" in page.inner_text("header")
        assert page.inner_text(".contract tr.is-waived").endswith("gpu04 gpu3\twaived")
        page.pdf(path="fleet.pdf", format="A4")
    printed = subprocess.run([program("pdftotext"), "fleet.pdf", "-"], capture_output=True, text=True, check=True)
    first_sheet = printed.stdout.partition("\f")[0]
    for words in ("clause 4.1", "A new baseboard", "Purchase order 4711", "SHA256:", "For the vendor"):
        assert words in first_sheet


def test_every_option_in_the_manual_exists(pytester, capsys):
    known = pytester.runpytest_inprocess("--help").stdout.str()
    for page in PAGES:
        text = page.read_text().replace("\\\n", " ")
        for option in re.findall(r"--gpuaccept[-\w]*\w", text):
            assert re.search(rf"{option}\b(?!-)", known), f"{page.name}: {option}"
        for command, rest in re.findall(r"(?:^|`|\$ |bin/)gpuaccept ((?:fleet |sku )?[a-z]+)([^`\n|]*)", text, re.M):
            with pytest.raises(SystemExit):  # An unknown command would return 4.
                capsys.readouterr(), main([*command.split(), "--help"])
            shown = capsys.readouterr().out
            for option in re.findall(r"(?<= )--[a-z][-a-z]+", rest.partition(" -- ")[0]):
                assert option in shown, f"{page.name}: {command} {option}"


def test_every_option_is_in_the_reference(pytester):
    options = set(re.findall(r"--gpuaccept[-\w]*\w(?=[= \n])", pytester.runpytest_inprocess("--help").stdout.str()))

    assert len(options) > 10
    assert options <= set(re.findall(r"--gpuaccept[-\w]*\w", (HOME / "docs/reference.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(HOME)))
def test_links_lead_somewhere_and_yaml_is_valid(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for block in blocks(page, "yaml"):
        assert list(yaml.compose_all(block))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(HOME)))
def test_the_paths_into_the_repository_exist(page):
    paths = re.findall(r"`((?:pytest_gpuaccept|scripts|suites|tests|thresholds)/[-a-z\d_./]*)[` ]", page.read_text())

    assert [path for path in paths if not (HOME / path).exists()] == []

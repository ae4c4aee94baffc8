"""No eight characters of a secret reach a result folder, a bundle or the terminal, wherever it was planted."""

import gzip
import json
import shlex
import subprocess
import sys

import pytest

from tests.helpers.bundles import unpacked
from tests.helpers.imported import sample
from tests.helpers.planted import Planted, files_below
from tests.helpers.workspace import A100

AWKWARD = " \"'\\<>%é"
SITE_CHECKS = """
import json, logging, os, pathlib, subprocess, sys, unittest, warnings, pytest

BMC_PASSWORD = {in_the_source!r}

def test_equal(): assert os.environ["HF_TOKEN"] == "x"
def test_nearly_equal(): assert os.environ["DB_PASSWORD"] == os.environ["DB_PASSWORD"][:-3] + "x"
def test_set(): assert "X" in os.environ
def test_copy(): assert "X" in dict(os.environ)
def test_missing(): os.environ["X"]
def test_bytes(): assert os.environb[b"DB_PASSWORD"] == b"x"
def test_part(): assert False, os.environ["HF_TOKEN"][2:13]
def test_long(): raise RuntimeError("x " * 490 + os.environ["HF_TOKEN"])
def test_constant(): assert BMC_PASSWORD.startswith("x")
def test_option(request): assert request.config.getoption("--bmc-password") is None
def test_arguments(request): assert not request.config.invocation_params.args
def test_skip(): pytest.skip(os.environ["DB_PASSWORD"])
def test_warning(): warnings.warn(repr(dict(os.environ)))
def test_command(): subprocess.run(["false", "--password", {in_a_command!r}], check=True)

@pytest.mark.xfail(reason=os.environ["HF_TOKEN"])
def test_expected(): assert os.environ["HF_TOKEN"] == "x"

class Login:
    def __init__(self): self.password = pathlib.Path({attribute_file!r}).read_text()

SETTINGS = {{"bmc": Login()}}

def test_attribute(): assert SETTINGS["bmc"].password == "x"

def test_passes():
    password = {printed!r}
    print(password)

@pytest.mark.parametrize("given", [os.environ["HF_TOKEN"], os.environ["DB_PASSWORD"]])
def test_known_parameter(given): assert given == "x"

def test_file():
    token = pathlib.Path({token_file!r}).read_text()
    assert token == "x"

def test_output(accept):
    subprocess.run(["env"])
    logging.warning("%s", os.environ)
    accept("site.fan", 1, evidence=json.dumps(dict(os.environ)))
    assert False

@pytest.fixture
def login(monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", bytes.fromhex({of_a_fixture!r}).decode())

def test_fixture(login): assert os.environ["VAULT_TOKEN"] == "x"

@pytest.mark.parametrize("password", [bytes.fromhex({as_a_parameter!r}).decode()])
def test_parameter(password): assert password == "x"

class TestOld(unittest.TestCase):
    def test_unittest(self): self.assertEqual(os.environ["HF_TOKEN"], "x" * 90)
"""
CONFTEST = "def pytest_addoption(parser): parser.addoption('--bmc-password'); parser.addoption('--header')"
LOGGED = (
    "export HF_TOKEN={}",
    "env: API_KEY={} again: {}",
    "mount --password {} /mnt",
    "curl -H 'X-Api-Key: {}' localhost",
    "Authorization: Bearer {}",
    '{{"user": "a", "password": "{}"}}',
    "client_secret: {}",
    "aws_secret_access_key = {}",
    "ipmitool -I lanplus -H bmc -U admin -P {} sel list",
    "\x1b[1mDB_PASSWORD\x1b[0m={}",
)


def plant_around_a_run(planted, workspace, monkeypatch):
    """Returns pytest's arguments. The site's checks are in the folder `site`."""
    variables = {name: planted.new(name) for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY")}
    variables["DB_PASSWORD"] = planted.new("DB_PASSWORD", AWKWARD)
    variables["https_proxy"] = f"http://me:{planted.token('proxy')}@127.0.0.1:9"
    variables["AAA_UNMARKED"], variables["UNMARKED"] = planted.new("first variable"), planted.new("last variable")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    source = SITE_CHECKS.format(
        in_the_source=planted.new("source", AWKWARD),
        in_a_command=planted.new("command"),
        token_file=str(workspace.path / workspace.write("token", planted.new("file"))),
        attribute_file=str(workspace.path / workspace.write("login", planted.new("attribute"))),
        printed=planted.new("printed"),
        of_a_fixture=planted.new("fixture").encode().hex(),
        as_a_parameter=planted.new("parameter").encode().hex(),
    )
    workspace.write("site/test_site.py", source)
    workspace.write("site/conftest.py", CONFTEST)
    return [f"--bmc-password={planted.new('option', AWKWARD)}", f"--header=X-Api-Key: {planted.new('header')}"]


@pytest.mark.parametrize(
    ("seed", "options"),
    list(enumerate(("", "-v -rA", "-vv --tb=long -l", "--tb=native --color=yes -rA", "--tb=short -s", "-v -n1"))),
)
def test_of_a_node(workspace, monkeypatch, seed, options):
    arguments = plant_around_a_run(planted := Planted(seed), workspace, monkeypatch)
    if "-s" in options.split():  # What another program prints then goes round us.
        arguments.append("--deselect=site/test_site.py::test_output")
    run = workspace.run("out", "slow-h2d", "site", *arguments, *options.split(), html=True)
    (workspace.path / "report.gz").write_bytes(gzip.compress(f"API_KEY={planted.new('report')}\n".encode("utf-16")))
    bundle = unpacked(workspace, "out", "--bug-report=report.gz")

    assert run.code == 1 and len([name for name in run.checks if name.startswith("site.")]) >= 19
    assert run.checks["site.equal[node]"]["message"].startswith("assert '[hidden]")
    assert run.checks["site.set[node]"]["message"].startswith("assert 'X' in environ({[hidden]})")
    assert (cache := files_below(workspace.path / ".pytest_cache"))
    assert planted.left_in(files_below(run.folder) | bundle | cache | {"terminal": run.output.encode()}) == []


@pytest.mark.parametrize(("name", "value"), [("sysctl_key", "vm.swappiness"), ("token", "iommu=pt")])
def test_a_key_or_a_token_that_is_a_word_stays_in_a_checks_id_and_message(workspace, name, value):
    source = f"import pytest\n@pytest.mark.parametrize('{name}', [{value!r}])\ndef test_it({name}): assert not {name}"
    run = workspace.real("out", workspace.write("test_site.py", source))

    assert run.checks[f"site.it[node-{value}]"]["message"] == f"assert not {value!r}"


def test_of_arguments_that_are_refused(workspace):
    planted = Planted(0)
    arguments = ("--bmc-password", planted.new("option"), "-H", f"X-Api-Key: {planted.new('header')}")
    unmarked = f"--site={planted.new('unmarked')}"
    of_pytest = subprocess.run(
        [sys.executable, "-m", "pytest", "--gpuaccept", *arguments, unmarked], capture_output=True
    ).stderr
    outputs = {"pytest": of_pytest.decode(), "gpuaccept": workspace.cli("verify", "out", *arguments).output}

    assert all("unrecognized arguments: --bmc-password" in output for output in outputs.values())
    assert planted.left_in({name: output.encode() for name, output in outputs.items()}) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_of_a_fleet_and_its_retest(workspace, monkeypatch, seed):
    for_pytest = plant_around_a_run(planted := Planted(100 + seed), workspace, monkeypatch)
    lines = (
        f"true --password {shlex.quote(planted.new('set-up option', AWKWARD))}",
        f"true -H 'X-Api-Key: {planted.new('set-up header')}'",
        f"export NGC_API_KEY={shlex.quote(planted.new('set-up variable', ','))}",
        f"true {shlex.quote(planted.new('unmarked in a set-up line'))}",
    )
    workspace.write("site/bmc.yaml", f"password: {json.dumps(planted.new('beside the checks'))}")
    workspace.write("ours.yaml", f"extends: {A100}\nsource: https://us:{planted.token('SKU')}@127.0.0.1/annex")
    workspace.waivers(reason=f"See https://127.0.0.1/ticket?token={planted.token('waiver')}")
    typed = [*(f"--setup={line}" for line in lines), f"--site-arg={planted.new('site')}", "--checks=site"]
    first = ("--out=out", "--hosts=n1", f"--simulate={A100}", "--sku=ours.yaml", "--waivers=waivers.yaml")
    runs = [
        workspace.cli("fleet", "run", *first, "--plan=small.yaml", *typed, "--", *for_pytest),
        workspace.cli("fleet", "retest", "out"),
        workspace.cli("fleet", "retest", "out", *typed, "--", *for_pytest),
        workspace.cli("fleet", "status", "out"),
    ]

    assert [run.code for run in runs] == [1, 4, 1, 0], [run.output for run in runs]
    assert len(json.loads((workspace.path / "out/fleet.json").read_text())["nodes"][0]["attempts"]) == 2
    terminal = {"terminal": "".join(run.output for run in runs).encode()}
    assert planted.left_in(files_below(workspace.path / "out") | unpacked(workspace, "out") | terminal) == []


@pytest.mark.parametrize(("seed", "encoding"), list(enumerate(("utf-8", "utf-16", "utf-16-be", "utf-32", "cp1252"))))
@pytest.mark.parametrize("hosts", [[""], ["n1: ", "n2: "]])
def test_of_imported_files(workspace, monkeypatch, seed, encoding, hosts):
    planted = Planted(200 + seed)
    monkeypatch.setenv("WANDB_API_KEY", known := planted.new("known"))
    lines = [line.format(*[planted.token(line) if "again" in line else planted.new(line)] * 2) for line in LOGGED]
    lines += [f"logged in with {planted.token('by its prefix', 'hf_')}", f"using {known[:11]}... at 5 µs"]
    lines += [f"bash: line 1: TOKEN={planted.new('in a failure')}: command not found"]
    lines += ["NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.", *sample("dmesg").splitlines()]
    planted.random.shuffle(lines)
    content = "".join(f"{host}{line}\r\n" for host in hosts for line in lines).encode(encoding)
    (workspace.path / "sent.log").write_bytes(gzip.compress(content) if seed % 2 else content)
    run = workspace.cli("import", "sent.log", "--out=out")
    outputs = files_below(run.folder) | unpacked(workspace, "out") | {"terminal": run.output.encode()}

    assert run.code == 1
    assert any(name.endswith("sent.log") and b"fallen off the bus" in content for name, content in outputs.items())
    assert planted.left_in(outputs) == []


def test_of_the_names_of_imported_files(workspace):
    planted = Planted(0)
    for host in ("n1", "n2"):
        workspace.write(f"sent/{host}/dmesg.txt", "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    workspace.write(f"sent/n2/lspci.txt?token={planted.token('in a URL')}", sample("lspci"))
    workspace.write(f"sent/n2/notes_{planted.token('by its prefix', 'hf_')}.txt", "nothing known")
    run = workspace.cli("import", "sent", "--out=out")
    outputs = files_below(run.folder) | unpacked(workspace, "out") | {"terminal": run.output.encode()}

    assert run.code == 1 and planted.left_in(outputs | {"names": " ".join(outputs).encode()}) == []

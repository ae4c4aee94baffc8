"""What counts as a secret, and what only looks like one."""

import json
from collections import UserDict

import pytest

from pytest_gpuaccept.core.secrets import (
    begin_with,
    hide,
    redact,
    redact_bytes,
    redacted_command,
    remember,
    secret_values,
)
from pytest_gpuaccept.core.secrets.source import secrets_of_source

TOKEN = "Zk3PqW8vLm2XyR7tNb4Hc9Js"


@pytest.fixture(autouse=True)
def nothing_met_before():
    begin_with([])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("API_KEY=ab,cd;ef&gh next", "API_KEY=[hidden] next"),
        ("export DB_PASSWORD='a b' && x", "export DB_PASSWORD='[hidden]' && x"),
        ('{"a":"TOKEN=x","b":1}', '{"a":"TOKEN=[hidden]","b":1}'),
        ("login --password correct --user me", "login --password [hidden] --user me"),
        ("['login', '--password', 'a b']", "['login', '--password', '[hidden]']"),
        ("curl -H 'X-Api-Key: abcdefgh' -u me:abc x", "curl -H 'X-Api-Key: [hidden]' -u me:[hidden] x"),
        ("Authorization: Basic YTpiYWJj", "Authorization: Basic [hidden]"),
        ("password: correcthorse", "password: [hidden]"),
        ("sshpass -p abc ssh n1", "sshpass -p [hidden] ssh n1"),
        ("ipmitool -U admin -P abc sel", "ipmitool -U admin -P [hidden] sel"),
        ("http://db/write?u=me&p=abc&db=gpu", "http://db/write?u=me&p=[hidden]&db=gpu"),
        (f"TOKEN={TOKEN} became {TOKEN[:9]}...", "TOKEN=[hidden] became [hidden]..."),
        (
            f"-----BEGIN RSA PRIVATE KEY-----\n{TOKEN * 2}\nAb==\n-----END RSA PRIVATE KEY-----",
            "-----BEGIN RSA PRIVATE KEY-----\n[hidden]\n-----END RSA PRIVATE KEY-----",
        ),
    ],
)
def test_a_text_marks_its_secrets(text, shown):
    assert redact(text, []) == shown == redact(shown, [])


@pytest.mark.parametrize(
    "text",
    [
        "ssh://admin.example NCCL_DEBUG=INFO --key-dim=128 1048576 tokens/s",
        "microcode: sig=0x50657, pf=0x1",
        "no credentials: permission denied",
        "docker login --password-stdin registry",
        "DB_PASSWORD_FILE=/run/db Password: ",
        'export HF_TOKEN=$(cat ~/.hf) NCCL_IB_P_KEY=0x8001; login --password "$BMC_PASSWORD"',
        "ipmitool sensor get GPU-PWR",
        "hf_hub_download disk-is-nearly-full-on-this-node",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert redact(text, []) == text


def test_a_variable_that_only_looks_like_a_secret_is_none():
    environ = {"MAX_TOKENS": "1048576", "TOKENIZERS_PARALLELISM": "disabled", "SSH_KEY": "/", "USE_AUTH": "1"}
    environ |= {"SECRET_NAME": "gpu-node-01", "GOOGLE_APPLICATION_CREDENTIALS": "/usr/gone.json"}

    assert secret_values(environ, ["--max-tokens", "4096000"]) == []


def test_real_output_holds_none(recorded):
    files = [path for path in recorded.rglob("*") if path.is_file()]

    assert files and [path for path in files if redact_bytes(path.read_bytes(), []) != path.read_bytes()] == []


def test_any_eight_characters_are_hidden_wherever_they_stand():
    for start in range(len(TOKEN) - 7):
        for indent in range(5):
            assert hide(" " * indent + TOKEN[start : start + 8], [TOKEN]) == " " * indent + "[hidden]"
    assert hide(f"{TOKEN[:12]}...{TOKEN[-7:]}", [TOKEN]) == f"[hidden]...{TOKEN[-7:]}"


def test_a_word_of_a_secret_is_no_piece_of_it():
    values = secret_values({"A_PASSWORD": "gpuaccept2026", "A_KEY": "00000000-0000", "WEBHOOK": f"https://{TOKEN}"}, [])
    text = "pytest --gpuaccept 00000000:3B:00.0 https://docs"

    assert hide(f"{text} gpuaccept2026", values) == f"{text} [hidden]"


def test_credentials_in_json_spoil_no_other_json():
    values = secret_values({"GOOGLE_CREDENTIALS": json.dumps({"type": "account", "private_key": TOKEN})}, [])

    assert hide(json.dumps({"type": "account", "a": TOKEN[3:]}), values) == '{"type": "account", "a": "[hidden]"}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_file_without_a_secret_keeps_its_bytes(encoding):
    content = "\x1b[1m5 µs\r\n".encode(encoding)

    assert redact_bytes(content, [TOKEN]) == content


def test_utf_16_that_was_appended_to_a_log():
    content = b"first part\n" * 50 + f"TOKEN={TOKEN}\n".encode("utf-16")

    assert redact_bytes(content, []).endswith(b"TOKEN=[hidden]\n")


def test_a_command_line_within_an_argument():
    line = redacted_command(["sh", "-c", "login --password 'a b' && run", "--token", "x", "KEY_PASS=a b"])

    assert line.count("[hidden]") == 3 and "a b" not in line and " x" not in line


@pytest.mark.parametrize(
    "source",
    [
        "PASSWORD = {!r}",
        "PASSWORD: str = {!r}",
        "self.api_token = {!r}",
        "os.environ['IPMI_PASSWORD'] = {!r}",
        "os.environ.get('IPMI_PASSWORD', {!r})",
        "connect(password={!r})",
        "def connect(host, password={!r}): pass",
        "login = {{'password': {!r}}}",
        "run(['ipmitool', '-H', host, '-P', {!r}])",
        "run('login --password {}')",
    ],
)
def test_a_program_spells_out_a_secret(source):
    assert secrets_of_source(source.format("$uper(S3cret").encode()) == ["$uper(S3cret"]


def test_a_program_that_only_passes_a_secret_on_holds_none():
    source = b"""if 1:
        connect(password=password, token=tokens[0])
        token = os.environ["HF_TOKEN"]
        get(f"https://{user}:{password}@bmc", headers={"Authorization": f"Bearer {token}"})
        run(["ipmitool", "-P", password, "--token", token])
        p_key, n_pass = "0x8001", 0
        sysctl_key = "vm.swappiness"
        needed = ["HF_TOKEN", "NCCL_DEBUG"]
    """

    assert secrets_of_source(source) == []


@pytest.mark.parametrize(
    ("environ", "innocent"),
    [
        ({"CI_REPOSITORY_URL": f"https://gitlab-ci-token:{TOKEN}@git.example.com/hpc/gpu-node.git"}, "ntp.example.com"),
        ({"SLACK_WEBHOOK_URL": f"https://hooks.example.com/services/T0/{TOKEN}"}, "https://hub.example.com/services"),
    ],
)
def test_the_rest_of_a_url_is_no_secret(environ, innocent):
    assert hide(f"{innocent} {TOKEN}", secret_values(environ, [])) == f"{innocent} [hidden]"


def test_a_few_variables_are_not_the_whole_environment(monkeypatch):
    monkeypatch.setenv("NCCL_IB_HCA", "mlx5_0,mlx5_1")
    text = "assert {'NCCL_IB_HCA': 'mlx5_0,mlx5_1', ...} == {}"

    assert redact(text) == text


def test_odd_values_are_remembered():
    remember({"password": "abc\ud800defghi", "api_token": b"\xff" + TOKEN.encode(), "held": {1: 2}, "kind": dict})

    assert redact(f"abc\ud800defghi {TOKEN}") == "[hidden] [hidden]"


def test_secrets_are_found_while_another_thread_removes_a_variable():
    """pytest removes PYTEST_CURRENT_TEST after each check, whatever the export's thread is doing."""

    class Changing(UserDict):
        def __iter__(self):
            return iter(["PYTEST_CURRENT_TEST", *self.data])

    assert secret_values(Changing(API_TOKEN="hunter2"), []) == ["hunter2"]

"""`gpuaccept sku check` on plans and waivers."""

import pytest

WAIVER = "- {node: n1, check: 'pcie.link[gpu3]', reason: A riser, approver: Ops, expires: 2999-01-31}\n"
WAIVERS = f"waivers:\n{WAIVER}"


@pytest.fixture
def check(cli, tmp_path):
    def run(text):
        (tmp_path / "ours.yaml").write_text(text)
        return cli("sku", "check", "ours.yaml")

    return run


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("extends: standard", " (a plan)"),
        ("checks: [health]\nrequire: [kernel-log]", " (a plan)"),
        ("stages: [{model: swin}]", " (a plan)"),
        (WAIVERS, " (waivers)"),
        (WAIVER, " (waivers)"),
        ("waivers: []", " (waivers)"),
        (WAIVERS.replace("pcie.link[gpu3]", "fabric.link[n1+n2]"), " (waivers)"),
        (WAIVERS.replace("pcie.link", "pcie.*"), " (waivers)"),
        ("require: [dcgm]", ""),
        ("extends: dgx-h100", ""),
    ],
)
def test_the_content_tells_the_kind(check, text, kind):
    done = check(text)

    assert (done.code, done.output) == (0, f"ours.yaml: ok{kind}\n")


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("extends: standard\nchekcs: [health]", 2, "Did you mean 'checks'"),
        ("extends: standrad\nexclude: [dcgm]", 1, "shipped plan"),
        ("name: ours\nchecks: [pcie.lnik]", 2, "Did you mean 'pcie.link'"),
        ("checks: [health]\nrequire: [dcgm]", 2, "not in the plan"),
        ("extends: full\nmin_time: 0 s", 2, "min_time is zero"),
        (WAIVERS.replace("2999-01-31", "01/02/2999"), 2, "could be"),
        (WAIVERS.replace("waivers:", "waiver:"), 1, "Write 'waivers:'"),
        ("node: n1\ncheck: pcie.link", 1, "waivers are a list"),
        ("extends: dgx-h100\nchecks: [health]", 2, "unknown key 'checks'"),
    ],
)
def test_a_mistake_is_named_with_its_line(check, text, line, said):
    done = check(text)

    assert done.code == 4 and done.output.startswith(f"ours.yaml:{line}: ") and said in done.output, done.output


def test_a_waiver_without_effect_is_said(check):
    done = check(WAIVERS + WAIVER.replace("2999", "2020") + WAIVER.replace("link", "lnik"))
    expired, unknown, last = done.output.splitlines()

    assert (done.code, last) == (0, "ours.yaml: ok (waivers)")
    assert expired.startswith("ours.yaml:3: warning: ") and "expired on 2020-01-31" in expired
    assert unknown.startswith("ours.yaml:4: warning: ") and "Did you mean 'pcie.link'" in unknown


def test_each_file_of_a_folder_is_checked(cli, tmp_path):
    (folder := tmp_path / "site").mkdir()
    files = {"times": "min_time: 1 s", "weekly": "extends: times\nchecks: [pcie]", "waivers": WAIVERS}
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text)
    assert cli("sku", "check", "site").output.endswith("site: ok (it holds no SKU)\n")

    (folder / "dgx.yaml").write_text("extends: dgx-h100")
    assert cli("sku", "check", "site").output.count(": ok") == 4

    (folder / "weekly.yaml").write_text("extends: times\nchecks: [pcei]")
    done = cli("sku", "check", "site")
    assert done.code == 4 and "weekly.yaml:2: 'pcei' names no check" in done.output

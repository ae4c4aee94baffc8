"""The wear in other tools' output."""

import pytest

from pytest_gpuaccept.importing import devices
from pytest_gpuaccept.importing.nvidia_smi import nvidia_smi
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.results.wear_growth import wear_growth
from pytest_gpuaccept.spec.wear import WEAR
from tests.helpers.imported import imported, sample

HEADER = "index, serial, remapped_rows.pending, remapped_rows.failure"


def figures(record, metric):
    pairs = [(check, entry) for check, entry in record.measurements if entry.metric == metric]
    return [(check.component, entry.details.get("serial"), entry.value) for check, entry in pairs]


def test_recorded_outputs(recorded):
    gpus = imported(nvidia_smi, (recorded / "nvidia-smi-xml/8xh100-580.xml").read_text())
    replays = figures(gpus, "wear.pcie_replays")
    assert [(gpu.name, gpu.serial) for gpu in gpus.node.gpus] == [each[:2] for each in replays]
    assert sorted(value for *_, value in replays) == [106, 144, 145, 150, 158, 162, 172, 174]
    assert len(figures(gpus, "wear.corrected_ecc_errors")) == 8 and not figures(gpus, "wear.retired_pages")

    cable = imported(devices.mlxlink, (recorded / "mlxlink/cx7-400g-ethernet-healthy.json").read_text())
    found = {entry.metric: entry.value for _, entry in cable.measurements if entry.details["serial"]}
    assert found == {"wear.rx_light": 2.658, "wear.tx_light": 1.202, "wear.raw_ber": 5e-10, "wear.effective_ber": 0}

    disk = imported(devices.smartctl, (recorded / "smartctl/nvme-healthy.json").read_text())
    assert {entry.metric for _, entry in disk.measurements} == {name for name in WEAR if WEAR[name].part == "nvme"}
    assert not imported(
        devices.smartctl, (recorded / "smartctl/nvme-health-log-unreadable.json").read_text()
    ).measurements


@pytest.mark.parametrize(
    ("text", "metric", "expected"),
    [
        (f"{HEADER}\n0, 123, No, No\n", "wear.remapped_rows", []),
        (f"index, ecc.errors.corrected.aggregate.total\n0, {'9' * 400}\n", "wear.corrected_ecc_errors", []),
        (
            f"{HEADER}, remapped_rows.correctable, remapped_rows.uncorrectable\n0, 123, Yes, No, 2, 1\n",
            "wear.remapped_rows",
            [("gpu0", "123", 3)],
        ),
        (
            "index, serial, ecc.errors.corrected.aggregate.total\n0, 123, 5\n1, 456, [N/A]\n0, 123, 7\n1, 456, [N/A]\n",
            "wear.corrected_ecc_errors",
            [("gpu0", "123", 7)],
        ),
    ],
)
def test_a_query_gives_only_the_counts_that_it_shows(text, metric, expected):
    assert figures(imported(nvidia_smi, text), metric) == expected


def test_nvlink_errors_go_with_the_gpus_uuid():
    record = imported(nvidia_smi, sample("smi-nvlink-errors"))
    expected = [(gpu.name, gpu.uuid, 0) for gpu in record.node.gpus]
    assert expected and figures(record, "wear.nvlink_errors") == figures(record, "wear.nvlink_replays") == expected


def test_disks_without_names_keep_their_own_figures():
    text = sample("smartctl")
    [(_, serial, used)] = figures(imported(devices.smartctl, text), "wear.nvme_used")
    both = imported(devices.smartctl, text + text.replace(serial, "OTHER"))
    assert [each[1:] for each in figures(both, "wear.nvme_used")] == [(serial, used), ("OTHER", used)]


def test_of_several_files_the_worst_figure_stays_with_the_serial_that_any_gives(workspace):
    header = "index, ecc.errors.corrected.aggregate.total"
    workspace.write("sent/a.csv", "index, serial\n0, 123\n")
    for name, count in (("b", 5), ("c", 9), ("d", 7)):
        workspace.write(f"sent/{name}.csv", f"{header}\n0, {count}\n")
    done = workspace.cli("import", "sent", "--hostname", "n1", "--out", "out")
    assert figures(read_record(done.folder / "result.json"), "wear.corrected_ecc_errors") == [("gpu0", "123", 9)]
    assert "wear." not in done.output


def test_a_sites_limit_holds_for_imported_wear(tmp_path):
    (sku := tmp_path / "new.yaml").write_text("name: new\nlimits:\n  wear.rx_light: {min: 9 dBm}\n")
    [finding] = imported(devices.mlxlink, sample("mlxlink"), str(sku)).findings
    assert (finding.outcome, finding.cause) == ("failed", "hardware") and "needs >= 9 dBm" in finding.message


def nvlink_counts(*counts):
    lines = (f"\t Link {n}: {kind} Errors: {count}" for n, count in enumerate(counts) for kind in ("Replay", "CRC"))
    return "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-00000001-0000-0000-0000-000000000001)\n" + "\n".join(lines) + "\n"


def test_only_sums_over_the_same_links_are_compared():
    before, less, more = (imported(nvidia_smi, nvlink_counts(900, 900, last)) for last in (900, "N/A", 1500))
    assert wear_growth(before, less) == wear_growth(less, before) == []
    assert [growth.amount for growth in wear_growth(before, more)] == [1200]

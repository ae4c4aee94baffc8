"""A reader that is handed several outputs of its tool keeps every failure that each has alone."""

import json
import random
from pathlib import Path

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.importing import devices, health
from tests.helpers import device_outputs as out
from tests.helpers.device_outputs import problems
from tests.helpers.imported import imported
from tests.helpers.tool_outputs import dcgm_document, dcgm_iterations, dcgm_tables

SAMPLES = Path(__file__).parents[1] / "data/samples"
LSPCI, SMARTCTL = ((SAMPLES / name).read_text() for name in ("lspci.txt", "smartctl.txt"))
SOUND_BUS = LSPCI.partition("04:00.0 Inf")[0].replace("Redir+", "Redir-").replace("x8", "x16")
GREETED_EARLY = out.dcgm_table().replace("group.\n", "group.\n\n")
FILLER = ("", "\n", "root@n1:~# ", "\n$ date\nTue Mar  3 10:00:00\n", 'a log line {"step": 3}\n', "State: Active\n")
WORN = out.smartctl("/dev/nvme1", available_spare=2)
NVME_CLI = {"critical_warning": 4, "avail_spare": 99, "spare_thresh": 10, "percent_used": 1, "media_errors": 0}
SATA = "smartctl 7.4 2023-08-01\nDevice Model:     A SATA disk\nSerial Number:    S1\n"
FM_FAILED = "Jun 03 10:00:00 n1 systemd[1]: Failed to start NVIDIA fabric manager service.\n"

# Each reader's healthy outputs, and then the others.
OUTPUTS = {
    health.dcgm: (
        [out.dcgm_json(), out.dcgm_json(indent=1), out.dcgm_table(), dcgm_tables(2, 2), GREETED_EARLY],
        [
            out.dcgm_table(error={"warning": "A memory mismatch was detected"}),
            out.dcgm_json(error={"warning": "Invalid ownership", "error_id": 124}),
            out.dcgm_json(["5 gigaflops", "9 gigaflops"]),
            dcgm_iterations(dcgm_document(), dcgm_document("Detected XID 145"), overall="Fail"),
            out.dcgm_json(indent=1)[:200],
            "Error: Unable to connect to host engine.\n",
        ],
    ),
    devices.smartctl: (
        [json.dumps(out.smartctl()), SMARTCTL],
        [
            json.dumps(WORN, indent=1),
            f"/dev/nvme2: {json.dumps(NVME_CLI)}",
            SMARTCTL.replace("0x00", "0x04"),
            SATA,
            json.dumps(out.smartctl("/dev/sda", "ATA")),
            json.dumps(WORN)[:90],
        ],
    ),
    devices.mlxlink: (
        [out.mlxlink_text(), out.mlxlink_json()],
        [
            out.mlxlink_json(opcode=5),
            f"mlxlink -d mlx5_3\n{out.mlxlink_text().replace('Active', 'Polling')}",
            "mlxlink -d mlx5_4\n-E- Failed to open device\n",
            out.mlxlink_json()[:70],
        ],
    ),
    devices.ibstat: ([out.ibstat(400, 400)], [out.ibstat(400, None), out.ibstat(None)]),
    devices.ibstatus: ([out.ibstatus(400, 400)], [out.ibstatus(400, None), out.ibstatus(None)]),
    devices.ibv_devinfo: ([out.ibv_devinfo(400, 400)], [out.ibv_devinfo(400, None), out.ibv_devinfo(None)]),
    devices.lspci: ([SOUND_BUS], [LSPCI, SOUND_BUS.replace("(rev a1)", "(rev ff)")]),
    health.fabric_manager: ([FM_FAILED.replace("03", "02").replace("Failed to start", "Started")], [FM_FAILED]),
}
READERS = pytest.mark.parametrize("reader", OUTPUTS, ids=lambda reader: reader.__name__)


def found_in(reader, text):
    try:
        return problems(reader, text)
    except ParseError:
        return {("error", "setup", "node")}


def joined(chance, outputs):
    return "".join(f"{output}\n{chance.choice(FILLER)}\n" for output in outputs)


@READERS
def test_joined_outputs_keep_every_failure(reader):
    healthy, others = OUTPUTS[reader]
    alone = {output: found_in(reader, output) for output in (*healthy, *others)}
    assert [bool(alone[output]) for output in alone] == [False] * len(healthy) + [True] * len(others)
    chance = random.Random(1)
    for _ in range(150):
        outputs = chance.choices(list(alone), k=chance.randint(2, 4))
        text = joined(chance, outputs)

        assert found_in(reader, text) >= set().union(*map(alone.get, outputs)), text
        assert not found_in(reader, text := joined(chance, chance.choices(healthy, k=3))), text


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrapped", [lambda *both: both, lambda *both: dict(zip("ab", both, strict=True))])
def test_reports_within_other_json(wrapped, indent):
    text = json.dumps(wrapped(out.smartctl(), WORN), indent=indent)

    assert problems(devices.smartctl, text) == {("failed", "hardware", "nvme1")}


def test_rows_that_were_pasted_after_a_whole_table():
    text = out.dcgm_table() + "and on the next day:\n| GPU Memory | Fail - GPU: 3 |\n"

    assert problems(health.dcgm, text) == {("failed", "hardware", "gpu3"), ("error", "setup", "node")}


@READERS
def test_no_part_is_no_pass(reader):
    with pytest.raises(ParseError):
        imported(reader, "".join(FILLER))

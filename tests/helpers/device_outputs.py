"""Made-up output of DCGM, and of the tools for ports, cables and disks."""

import json

from pytest_gpuaccept.importing import health
from pytest_gpuaccept.parsers.kernel_log import scan_kernel_log
from tests.helpers.imported import imported


def kernel_log(builder, text):
    health.kernel_log(builder, scan_kernel_log([text]))


def problems(reader, text, sku=None):
    checks = imported(reader, text, sku).checks
    return {(each.outcome, each.cause, each.component) for each in checks if each.outcome not in ("passed", "skipped")}


def dcgm_json(infos=("",), error=None, ids=None, indent=None):
    """The error is the first GPU's."""
    results = [{"entity_id": gpu, "status": "Pass", "info": [info]} for gpu, info in enumerate(infos)]
    if error:
        results[0] |= {"status": "Fail", "warnings": [error]}
    category = {"category": "Hardware", "tests": [{"name": "diagnostic", "results": results}]}
    return json.dumps({"DCGM Diagnostic": {"test_categories": [category]}, "GPU Device IDs": ids}, indent=indent)


def dcgm_table(infos=("",), error=None, ids=None):
    def rows(label, text):
        return "".join(f"| {'' if at else label:26}| {text[at : at + 45]:47}|\n" for at in range(0, len(text), 45))

    rule = f"+{'-' * 27}+{'-' * 48}+\n"
    table = f"Successfully ran diagnostic for group.\n{rule}{rows('Diagnostic', 'Result')}|-----  Metadata  ---+---|\n"
    table += rows("GPU Device IDs Detected", ", ".join(ids or ["2330"] * len(infos)))
    table += "+-----  Hardware  ---+---+\n" + rows("diagnostic", "Fail" if error else "Pass")
    for gpu, info in enumerate(infos):
        own = error["warning"] if error and not gpu else ""
        table += rows("", f"GPU{gpu}: {'Fail' if own else 'Pass'}") + rows("Warning", own) + rows("Info", info)
    return table + rule


def _mlxlink(speed, width, opcode):
    return {
        "Operational Info": {"State": "Active", "Speed": speed, "Width": width},
        "Troubleshooting Info": {"Status Opcode": str(opcode)},
        "Physical Counters and BER Info": {"Raw Physical BER": "1E-9"},
    }


def mlxlink_json(speed="IB-NDR", width="4x", opcode=0):
    return json.dumps({"result": {"output": _mlxlink(speed, width, opcode)}, "status": {"code": 0}})


def mlxlink_text(speed="IB-NDR", width="4x", opcode=0):
    return "".join(
        f"\n{title}\n-----\n" + "".join(f"{name:30}: {value}\n" for name, value in fields.items())
        for title, fields in _mlxlink(speed, width, opcode).items()
    )


def smartctl(name="/dev/nvme0", protocol="NVMe", **changes):
    log = {"critical_warning": 0, "available_spare": 100, "available_spare_threshold": 10, "percentage_used": 1}
    return {
        "smartctl": {"version": [7, 4]},
        "device": {"name": name, "protocol": protocol},
        "nvme_smart_health_information_log": log | {"media_errors": 0} | changes,
    }


def ibstat(*rates):
    """A port for each rate. That of None is down."""
    return "".join(
        f"CA 'mlx5_{n}'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tSystem image GUID: {n:#x}\n\tPort 1:\n"
        f"\t\tState: {'Active' if rate else 'Down'}\n\t\tPhysical state: {'LinkUp' if rate else 'Polling'}\n"
        f"\t\tRate: {rate or 10}\n\t\tLink layer: InfiniBand\n"
        for n, rate in enumerate(rates)
    )


def ibstatus(*rates):
    return "".join(
        f"Infiniband device 'mlx5_{n}' port 1 status:\n\tstate:\t\t {'4: ACTIVE' if rate else '1: DOWN'}\n"
        f"\tphys state:\t {'5: LinkUp' if rate else '2: Polling'}\n\trate:\t\t {rate or 10} Gb/sec (4X)\n"
        "\tlink_layer:\t InfiniBand\n\n"
        for n, rate in enumerate(rates)
    )


def ibv_devinfo(*rates, verbose=True):
    text = ""
    for n, rate in enumerate(rates):
        text += f"hca_id:\tmlx5_{n}\n\tvendor_id:\t\t\t0x02c9\n\tvendor_part_id:\t\t\t4129\n\tphys_port_cnt:\t\t\t1\n"
        text += "\tmax_mr_size:\t\t\t0xffff\n" if verbose else ""
        text += f"\t\tport:\t1\n\t\t\tstate:\t\t\t{'PORT_ACTIVE (4)' if rate else 'PORT_DOWN (1)'}\n"
        text += "\t\t\tlink_layer:\t\tInfiniBand\n"
        if verbose:
            text += f"\t\t\tactive_width:\t\t4X (2)\n\t\t\tactive_speed:\t\t{(rate or 10) / 4:.1f} Gbps (1)\n"
            text += f"\t\t\tphys_state:\t\t{'LINK_UP (5)' if rate else 'POLLING (2)'}\n"
        text += "\n"
    return text

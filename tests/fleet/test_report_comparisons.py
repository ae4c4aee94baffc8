"""How a fleet's report compares its nodes: figures, versions and serials."""

from tests.helpers.record_changes import failing, nodes, outliers, scaled, serial


def test_a_slow_gpu_and_a_slow_node_stand_out_though_within_their_limits(put, report):
    put(*nodes(6))
    put("n7", change=scaled("matmul.bf16", 0.9, "gpu5"))
    put("n8", change=scaled("stream.triad", 0.9))
    put("n9", change=scaled("pcie.h2d", 0.91))
    put("n10", change=scaled("matmul.bf16", 1.1, "gpu1"))

    run = report()

    of_n9 = {("n9", part, "pcie.h2d") for part in ("node", *(f"gpu{n}" for n in range(8)))}
    assert outliers(run) == {("n7", "gpu5", "matmul.bf16"), ("n8", "node", "stream.triad"), *of_n9}
    assert run.code == 0 and run.findings("n7")["fleet.outlier[node]"]["outcome"] == "warning"


def test_the_cnp_rule_is_used_on_request_and_misses_what_the_default_finds(put, report):
    put(*nodes(7))
    put("n8", change=scaled("stream.triad", 0.5))

    assert ("n8", "node", "stream.triad") in outliers(report())
    assert ("n8", "node", "stream.triad") not in outliers(report("--siblings=cnp"))
    put("n9", change=scaled("matmul.bf16", 0.5, "gpu2"))
    assert ("n9", "gpu2", "matmul.bf16") in outliers(report("--siblings=cnp"))


def test_only_like_nodes_are_compared(put, report):
    def other_kind(record):
        scaled("matmul.bf16", 3)(record)
        record.sku.name, record.node.software["driver"] = "newer", "999"

    put(*nodes(5), change=other_kind)
    put("a1", "a2")

    run = report()

    assert run.fleet["outliers"] == run.fleet["odd_ones_out"] == []


def test_the_odd_driver_vbios_and_firmware_are_named(put, report):
    put(*nodes(3))
    put("n4", change=lambda record: record.node.software.update(driver="1.2"))
    put("n5", change=lambda record: setattr(record.node.gpus[2], "vbios", "00.01"))
    put("n6", change=lambda record: setattr(record.node.nics[0], "firmware", "3.4"))

    odd = [(each["hostname"], each["what"], each["value"]) for each in report().fleet["odd_ones_out"]]

    assert sorted(odd) == [("n4", "driver", "1.2"), ("n5", "VBIOS", "00.01"), ("n6", "firmware", "3.4")]


def test_a_serial_in_two_nodes_is_reported(put, report):
    put("n1", "n2", change=serial("777"))
    put("n3", "n4", change=serial("0"))

    run = report()

    assert run.fleet["duplicate_serials"] == [{"serial": "777", "places": ["n1/gpu3", "n2/gpu3"]}]
    assert "fleet.serials[node]" in run.findings("n2")


def test_a_rejected_serial_that_comes_back_elsewhere_is_noticed(put, report):
    put("n1", change=serial("777", failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z")), folder="old")
    put("n1")
    put("n2", change=serial("777"))

    run = report()

    assert "was rejected as n1/gpu3, and is back as n2/gpu3" in run.findings("n2")["fleet.serials[node]"]["message"]
    assert "serial 777 is now" in run.nodes["n1"]["notes"][0] and not run.nodes["n1"]["flaky"]

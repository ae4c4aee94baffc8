"""Parts that get slower, told from software and from the whole site; and wear."""

import pytest

from tests.helpers.histories import reading, repaired, scaled, software, with_gpu

HOSTS = [f"n{n}" for n in range(1, 7)]
NEW_DRIVER = software("driver", "590.44.01")


def losing(week, share=0.02, prefix="matmul."):
    return scaled(1 - share * week, prefix, "gpu3")


def test_a_steady_fleet_needs_no_attention(weeks, history):
    weeks(8).fill(HOSTS)
    found = history()
    assert (found["exit_code"], found["attention"], found["problems"], found["unconfirmed"]) == (0, [], [], [])
    assert found["output"].endswith("NOTHING WORSE (SIMULATED): 48 runs of 6 nodes.")


@pytest.mark.parametrize("hosts", [HOSTS, ["n2"]])
def test_a_gpu_that_loses_two_percent_a_week_is_named_once_by_its_fifth_run(weeks, history, hosts):
    weeks(5).fill(hosts, lambda host, week: [host == "n2" and losing(week)])
    found = history()
    [item] = found["attention"]
    assert (found["exit_code"], item["kind"], item["hosts"]) == (1, "declining", ["n2"])
    assert item["parts"] == [{"component": "gpu3", "serial": "n2-gpu3"}]
    assert item["metric"].startswith("matmul.")


def test_a_latency_declines_by_rising(workspace, weeks, history):
    def as_a_latency(factor):
        def change(record):
            for check, entry in record.measurements:
                if check.id == "gpu.memory_bandwidth[gpu3]":
                    entry.higher_is_better, entry.value = False, entry.value * factor

        return change

    weeks(5).fill(["n1", "n2"], lambda host, week: [as_a_latency(1 + week * (0.03 if host == "n2" else -0.03))])
    assert history()["named"] == {("declining", "n2")}


def test_one_slow_run_is_no_trend_but_is_not_hidden(weeks, history):
    weeks(6).fill(HOSTS, lambda host, week: [(host, week) in (("n1", 3), ("n2", 5)) and scaled(0.87)])
    found = history()
    assert (found["exit_code"], found["attention"]) == (0, [])
    assert [each["hosts"] for each in found["unconfirmed"]] == [["n2"]]
    assert "1 node far worse in the latest run only" in found["output"]
    assert "so test them again n2: gpu" in found["output"]


def other_plan(record):
    record.plan = "short"


def other_size(record):
    for _, entry in record.measurements:
        entry.details |= {"size": 4096}


def beside_other_work(record):
    for check in (check for check in record.checks if check.name == "matmul.rate"):
        check.outcome, check.cause, check.explanation = "warning", "setup", "Another process is using it."


def carried_over(record):
    for check in (check for check in record.checks if check.name == "matmul.rate"):
        check.carried_from = "2020-01-01T00:00:00Z"


@pytest.mark.parametrize("difference", [other_plan, other_size, beside_other_work, carried_over])
def test_only_like_runs_are_compared(weeks, history, difference):
    weeks(7).fill(["n1"], lambda _, week: [scaled(0.85), difference] if week > 3 else [])
    found = history()
    assert (found["attention"], found["unconfirmed"]) == ([], [])


@pytest.mark.parametrize("rolling", [0, 1])
def test_a_driver_that_slowed_every_node_is_one_finding_and_blames_no_part(weeks, history, rolling):
    weeks(10).fill(HOSTS, lambda host, week: [NEW_DRIVER, scaled(0.93)] if week > 2 + rolling * int(host[1]) else [])
    [item] = history()["attention"]
    assert (item["kind"], item["hosts"], item["parts"]) == ("software", HOSTS, [])
    assert "driver 580.105.08 -> 590.44.01" in item["message"]


@pytest.mark.parametrize("by_driver", [0.93, 1.1])
def test_a_driver_hides_no_declining_part(weeks, history, by_driver):
    def change(host, week):
        return [host == "n2" and losing(week), *([NEW_DRIVER, scaled(by_driver)] if week > 1 else [])]

    weeks(5).fill(HOSTS, change)
    assert history()["named"] == {("declining", "n2")} | ({("software", *HOSTS)} if by_driver < 1 else set())


def test_a_driver_that_was_taken_back_needs_no_attention(weeks, history):
    weeks(9).fill(HOSTS, lambda _, week: [NEW_DRIVER, scaled(0.93)] if 3 <= week <= 5 else [])
    assert history()["attention"] == []


def test_on_a_single_node_a_loss_with_a_new_driver_is_not_put_down_to_either(weeks, history):
    weeks(7).fill(["n1"], lambda _, week: [NEW_DRIVER, scaled(0.9)] if week > 3 else [])
    [item] = history()["attention"]
    assert item["kind"] == "software"
    assert "Too few nodes" in item["message"]


def test_weekly_updates_excuse_neither_one_gpu_nor_a_single_node(weeks, history):
    weeks(6).fill(["n1"], lambda _, week: [software("kernel", f"6.8.{week}"), scaled(1 - 0.02 * week)])
    assert history()["named"] == {("declining", "n1")}


def test_a_loss_that_all_nodes_share_is_one_finding_beside_the_part_that_lost_more(weeks, history):
    weeks(7).fill(HOSTS, lambda host, week: [scaled(1 - 0.012 * week), host == "n2" and losing(week)])
    assert history()["named"] == {("whole fleet", *HOSTS), ("declining", "n2")}


def test_a_slower_replacement_has_not_declined_and_the_part_that_left_is_not_named(weeks, history):
    def change(_, week):
        return [losing(week)] if week < 5 else [with_gpu("gpu3", "new"), scaled(0.9, "matmul.", "gpu3")]

    weeks(9).fill(["n1"], change)
    assert history()["attention"] == []


def test_a_repair_that_restored_the_rate_ends_the_finding(weeks, history):
    weeks(6).fill(["n1"], lambda _, week: [losing(week) if week < 5 else repaired("New thermal paste")])
    assert history()["attention"] == []


def test_a_decline_is_followed_into_another_node_but_a_slots_rate_is_not(weeks, history):
    def change(host, week):
        if week < 3:
            return [host == "n1" and losing(week)]
        if host == "n1":
            return [with_gpu("gpu3", "new")]
        return [with_gpu("gpu3", "n1-gpu3"), losing(week + 1), scaled(0.8, "pcie.", "gpu3")]

    weeks(6).fill(["n1", "n2"], change)
    [item] = history()["attention"]
    assert (item["hosts"], item["parts"]) == (["n2"], [{"component": "gpu3", "serial": "n1-gpu3"}])
    assert " in n1 " in item["message"]
    assert "pcie" not in item["message"]


def test_hundreds_of_runs_still_reach_back_to_the_first(weeks, history):
    made = weeks(2)
    for hour in range(150):
        made.run("n1", hour / 168, scaled(1 - 0.0005 * hour, "matmul.", "gpu3"))
    assert history()["named"] == {("declining", "n1")}


@pytest.mark.parametrize(
    ("metric", "part", "values", "said"),
    [
        ("wear.remapped_rows", "gpu3", [0, 0, 0, 0, 3], "grew by 3 rows"),
        ("wear.remapped_rows", "gpu3", [0, 3], "grew by 3 rows"),
        ("wear.remapped_rows", "gpu3", [0, 3, 3, 3, 3, 3, 3, 3], "grew by 3 rows"),
        ("wear.remapped_rows", "gpu3", [7, 7, 7, 7, 7], None),
        ("wear.pcie_replays", "gpu3", [0, 40, 80, 120, 170], "grew by 170 replays"),
        ("wear.pcie_replays", "gpu3", [0, 0, 0, 170, 0], "grew by 170 replays"),
        ("wear.pcie_replays", "gpu3", [900, 900, 900, 900, 200], "grew by 200 replays"),
        ("wear.pcie_replays", "gpu3", [900, 900, 900, 0, 2], None),
        ("wear.pcie_replays", "gpu3", [0, 3, 5, 9, 11], None),
        ("wear.nvme_media_errors", "nvme2", [0, 0, 0, 1, 4], "serial n1-nvme2n1"),
        ("wear.rx_light", "mlx5_3", [1.0, 0.2, -0.7, -1.6, -2.5], "serial n1-cable-mlx5_3"),
        ("wear.rx_light", "mlx5_3", [-2.5, -1.6, -0.7, 0.2, 1.0], None),
        ("wear.effective_ber", "mlx5_3", [1e-255, 0, 1e-14, 1e-12, 1e-11], "wear.effective_ber"),
        ("wear.effective_ber", "mlx5_3", [1e-255, 1e-255, 1e-17, 1e-16, 1e-16], None),
        ("wear.hbm_temperature", "gpu3", [70, 71, 78, 84, 88], "to 88 C"),
        ("wear.hbm_temperature", "gpu3", [70, 73, 69, 74, 72], None),
    ],
)
def test_wear(weeks, history, metric, part, values, said):
    weeks(len(values)).fill(["n1", "n2"], lambda host, week: [host == "n1" and reading(metric, part, values[week])])
    found = history()
    assert found["named"] == ({("wear", "n1")} if said else set())
    assert found["exit_code"] == bool(said)
    assert (said or "NOTHING WORSE") in found["output"]


def test_the_wear_that_a_part_brought_along_has_not_grown(weeks, history):
    used = [with_gpu("gpu3", "used"), reading("wear.remapped_rows", "gpu3", 9)]
    weeks(4).fill(["n1"], lambda _, week: used if week > 1 else [])
    assert history()["attention"] == []


def test_disks_that_share_a_made_up_serial_are_not_taken_for_one(weeks, history):
    def of_a_vm(record):
        for disk in record.node.disks:
            disk.serial = "nvme_card"
        for _, entry in record.measurements:
            entry.details |= {"serial": "nvme_card"}

    weeks(3).fill(["n1"], lambda *_: [of_a_vm, reading("wear.nvme_media_errors", "nvme2", 5)])
    assert history()["attention"] == []


def test_a_gpu_that_is_slow_in_every_other_run_is_named(weeks, history):
    weeks(9).fill(HOSTS, lambda host, week: [host == "n2" and week % 2 and scaled(0.87, "matmul.", "gpu3")])
    found = history()
    assert found["named"] == {("declining", "n2")}
    assert "It comes and goes" in found["output"]


def test_a_node_that_gained_less_than_the_others_has_not_declined(weeks, history):
    weeks(8).fill(HOSTS, lambda host, week: [NEW_DRIVER, scaled(1.0 if host == "n1" else 1.1)] if week > 3 else [])
    assert history()["attention"] == []


def test_a_loss_that_began_with_an_update_which_others_had_without_it_says_so(weeks, history):
    weeks(8).fill(HOSTS, lambda host, week: [NEW_DRIVER, host == "n1" and scaled(0.93)] if week > 3 else [])
    [item] = history()["attention"]
    assert (item["kind"], item["hosts"]) == ("declining", ["n1"])
    assert "It began with the change of driver" in item["message"]


def test_a_loss_that_may_be_the_hardwares_is_not_forgotten(weeks, history):
    weeks(24).fill(["n1"], lambda _, week: [software("kernel", "6.9"), scaled(0.88)] if week > 3 else [])
    assert history()["named"] == {("software", "n1")}


def test_a_cpu_that_got_another_name_hides_nothing(weeks, history):
    weeks(5).fill(["n1"], lambda _, week: [losing(week), week > 2 and (lambda r: setattr(r.node, "cpu", "Renamed"))])
    assert history()["named"] == {("declining", "n1")}


def test_a_part_is_named_beside_a_fleet_that_has_lost_a_little(weeks, history):
    def change(host, week):
        return [scaled(0.975), host == "n1" and scaled(0.96, "matmul.", "gpu3")] if week > 3 else []

    weeks(8).fill(HOSTS, change)
    assert history()["named"] == {("declining", "n1")}


def test_wear_between_two_of_hundreds_of_runs_is_not_lost(weeks, history):
    made = weeks(9)
    for turn in range(160):
        made.run("n1", turn / 20, reading("wear.pcie_replays", "gpu3", 500 if turn == 6 else 0))
    assert history()["named"] == {("wear", "n1")}


def test_a_sum_that_lacks_a_link_was_not_reset(weeks, history):
    def with_a_link_down(record):
        for entry in (entry for _, entry in record.measurements if entry.metric == "wear.port_errors"):
            entry.value, entry.details = 2200, entry.details | {"covers": "3 counters"}

    weeks(5).fill(["n1"], lambda _, week: [reading("wear.port_errors", None, 2400), week == 3 and with_a_link_down])
    assert history()["attention"] == []


def test_a_rate_without_a_limit_that_fell_to_zero_has_declined(weeks, history):
    def change(host, week):
        return [(host == "n2" or (host == "n1" and week > 3)) and scaled(0, "matmul.", "gpu3")]

    weeks(6).fill(HOSTS, change)
    assert history()["named"] == {("declining", "n1")}


def test_a_power_limit_that_slowed_every_node_blames_no_part(weeks, history):
    def capped(record):
        for gpu in record.telemetry.gpus:
            gpu.limits["power_w"] = 500

    weeks(7).fill(HOSTS, lambda _, week: [capped, scaled(0.9)] if week > 3 else [])
    [item] = history()["attention"]
    assert (item["kind"], item["parts"]) == ("software", [])
    assert "power limit 700 W -> 500 W" in item["message"]

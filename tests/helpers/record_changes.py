"""For reports on cloned records: their hosts, the changes that make one slow or failed, and what stands out."""

from pytest_gpuaccept.record.model import LeftOut


def scaled(metric, factor, component=None):
    def change(record):
        for check, entry in record.measurements:
            if entry.metric == metric and component in (None, check.component):
                entry.value, entry.samples = entry.value * factor, [each * factor for each in entry.samples]

    return change


def failing(check_id, message="It is slow.", started=None):
    def change(record):
        check = next(check for check in record.checks if check.id == check_id)
        check.outcome, check.cause, check.message, check.action = "failed", "hardware", message, "Replace it."
        record.started = started or record.started

    return change


def at(started):
    return lambda record: setattr(record, "started", started)


def serial(number, then=lambda record: None):
    def change(record):
        record.node.gpus[3].serial = number
        then(record)

    return change


def left_out(record):
    record.checks = [check for check in record.checks if check.id != "pcie.host_to_device[gpu3]"]
    record.left_out = [LeftOut("pcie.host_to_device[gpu3]", "-k", by_user=True)]


def nodes(count):
    return [f"n{n}" for n in range(1, count + 1)]


def outliers(run):
    return {(each["hostname"], each["component"], each["metric"]) for each in run.fleet["outliers"]}

"""A node for which a folder has no SKU."""

import pytest

from pytest_gpuaccept.judge.unrecognised import signs_in, unrecognised
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.spec.choice import NoSku, Signs
from tests.helpers.judged_records import record


def test_it_is_an_error_of_the_setup():
    check = unrecognised(NoSku("No file fits.", "Add one."))

    assert (check.id, check.component, check.outcome, check.cause) == ("run.sku[node]", "node", "error", "setup")
    assert (check.message, check.action) == ("No file fits.", "Add one.")


@pytest.mark.parametrize(("stored", "name"), [("n1", "n1"), ("an unknown host", None)])
def test_a_record_tells_its_name_and_the_gpus_that_it_identified(stored, name):
    gpus = [GpuIdentity("gpu0", device_id="2330"), GpuIdentity("gpu1", product="H100"), GpuIdentity("gpu2")]

    assert signs_in(record(node=NodeIdentity(stored, gpus=gpus))) == Signs(name, {(0x2330, None), (None, "H100")})

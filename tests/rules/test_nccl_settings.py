"""The variables of NCCL that make one run unlike another."""

import pytest

from pytest_gpuaccept.rules import nccl_settings
from tests.helpers.gists import gist


@pytest.mark.parametrize(
    ("name", "usual", "other", "on_one_host"),
    [
        ("NCCL_ALGO", "", "Tree", True),
        ("NCCL_PROTO", "", "LL", True),
        ("NCCL_P2P_DISABLE", "0", "1", True),
        ("NCCL_P2P_LEVEL", "", "NVL", True),
        ("NCCL_SHM_DISABLE", "0", "1", True),
        ("NCCL_NVLS_ENABLE", "2", "0", True),
        ("NCCL_MIN_NCHANNELS", "", "4", True),
        ("NCCL_MAX_NCHANNELS", "", "4", True),
        ("NCCL_MIN_CTAS", "", "4", True),
        ("NCCL_MAX_CTAS", "", "4", True),
        ("NCCL_BUFFSIZE", "", "1024", True),
        ("NCCL_IB_DISABLE", "0", "1", False),
        ("NCCL_NET", "", "Socket", False),
        ("NCCL_NET_GDR_LEVEL", "", "PHB", False),
        ("NCCL_COLLNET_ENABLE", "0", "1", False),
        ("NCCL_PXN_DISABLE", "0", "1", False),
        ("NCCL_IB_QPS_PER_CONNECTION", "1", "4", False),
    ],
)
def test_only_an_unusual_value_that_bears_on_the_run_is_tuning(name, usual, other, on_one_host):
    tuned = {name: other.lower()}

    assert nccl_settings.tuning({name: usual, "NCCL_DEBUG": "INFO"}, 2) == {}
    assert nccl_settings.tuning({name: other}, 2) == tuned
    assert nccl_settings.tuning({name: other}, 1) == (tuned if on_one_host else {})


@pytest.mark.parametrize(
    ("setting", "keeps_limit", "slows"),
    [
        ("NCCL_ALGO=ring", False, False),
        ("NCCL_ALGO=tree,ring", False, False),
        ("NCCL_ALGO=^tree", False, False),
        ("NCCL_ALGO=tree", False, True),
        ("NCCL_ALGO=^ring", False, True),
        ("NCCL_PROTO=simple", True, False),
        ("NCCL_PROTO=^ll,ll128", True, False),
        ("NCCL_PROTO=ll", False, True),
        ("NCCL_PROTO=^simple", False, True),
        ("NCCL_P2P_DISABLE=1", True, True),
        ("NCCL_P2P_LEVEL=loc", True, True),
        ("NCCL_P2P_LEVEL=nvl", True, False),
        ("NCCL_MAX_NCHANNELS=15", True, True),
        ("NCCL_MAX_NCHANNELS=16", True, False),
        ("NCCL_MAX_CTAS=1", True, True),
        ("NCCL_MAX_CTAS=0", True, False),
        ("NCCL_IB_DISABLE=1", True, True),
        ("NCCL_NET=socket", True, True),
        ("NCCL_NET=ib", True, False),
        ("NCCL_NET_GDR_LEVEL=0", True, True),
    ],
)
def test_a_setting_may_void_the_limit_or_explain_a_slow_run(setting, keeps_limit, slows):
    name, value = setting.split("=")

    why, found = nccl_settings.why_no_limit({name: value}), nccl_settings.why_slow({name: value})

    assert why is None if keeps_limit else why.endswith(setting)
    assert gist(found) == ("failed setup" if slows else None)
    assert not slows or (setting in found.explanation and f"without {name}." in found.action)

"""A site's own checks, and the public fixtures."""

import pytest

A100, SMALL = "azure-nd96asr-v4", "azure-nc48ads-a100-v4"


@pytest.fixture
def site(gpuaccept, pytester):
    def run(source, *arguments, simulate=SMALL, limits="{}", **options):
        pytester.makepyfile(**{"checks/test_site": f"import pytest\n{source}"})
        pytester.makefile(".yaml", ours=f"extends: {simulate.partition(':')[0]}\nlimits: {limits}")
        return gpuaccept("checks", *arguments, simulate=simulate, sku="ours.yaml", plan="software", **options)

    return run


def test_the_fixtures_describe_the_node(site):
    run = site(
        """
def test_gpu(gpu):
    assert (gpu.name, gpu.numa_node) == (f"gpu{gpu.index}", [1, 1, 0, 0, 3, 3, 2, 2][gpu.index])
    assert gpu.memory_bytes == 40 << 30
    assert gpu.uuid.startswith("GPU-") and gpu.serial and "A100" in gpu.product and gpu.pci_address.endswith(":00:00.0")
def test_numa(numa_node):
    assert len(numa_node.cpus) == 24 and numa_node.distances[numa_node.id] == 10 and numa_node.memory_bytes > 200 << 30
def test_nic(nic):
    assert (nic.kind, nic.is_up, nic.rate_gbit_per_s) == ("infiniband", True, 200)
def test_all(gpus, nics, numa_nodes, topology, cpu, sku):
    assert (len(gpus), len(nics), len(numa_nodes), len(cpu.online), cpu.sockets, sku.name) == (8, 8, 4, 96, 2, "ours")
    assert [part.name for part in (*topology[0].gpus, *topology[0].nics)] == ["gpu2", "gpu3", "mlx5_ib2", "mlx5_ib3"]
""",
        simulate=A100,
    )

    assert run.verdict == "accepted"
    assert {"site.gpu[gpu7]", "site.numa[numa3]", "site.nic[mlx5_ib0]", "site.all[node]"} <= run.checks.keys()


def test_a_measurement_is_converted_recorded_and_judged(site):
    run = site(
        """
@pytest.mark.parametrize("size", ["big"])
def test_copy(size, gpu, accept):
    '''Copies are quick.

    Call the storage team.'''
    accept("site.copy", [400, 900 - 500 * gpu.index, 800 - 500 * gpu.index], unit="MB/s", evidence="raw")
""",
        limits="{site.copy: {min: 0.5 GB/s}}",
    )
    [finding] = run.findings().values()

    assert (finding["id"], finding["action"], finding["title"]) == (
        "site.copy[gpu1-big]",
        "Call the storage team.",
        "Copies are quick.",
    )
    assert (
        run.measurement("site.copy[gpu0-big]").items()
        >= {"value": 0.8, "unit": "GB/s", "samples": [0.4, 0.9, 0.8]}.items()
    )
    assert (run.folder / finding["evidence"][0]).read_text() == "raw"
    assert run.code == 1


@pytest.mark.parametrize(
    ("source", "outcome", "cause"),
    [
        ("def test_it(accept): accept('site.x', 3)", "passed", None),
        ("def test_it(accept): accept('site.x', float('nan'))", "error", "setup"),
        ("def test_it(accept): accept('site.x', None)", "error", "setup"),
        ("def test_it(accept): accept('x', 3)", "error", "setup"),
        ("def test_it(accept): accept('site.low', 3, unit='TFLOPS')", "error", "setup"),
        ("def test_it(accept):\n  try: accept('site.low', 3)\n  except Exception: pass", "failed", "hardware"),
        ("def test_it(): assert 1 == 2, 'Timeout of the mount'", "failed", "setup"),
        ("@pytest.mark.cause('image')\ndef test_it(): pytest.fail('no mount')", "failed", "image"),
        ("@pytest.mark.cause('imgae')\ndef test_it(): pass", "error", "setup"),
        ("def test_it(): raise OSError('broken')", "error", "setup"),
        ("def test_it(absent): pass", "error", "setup"),
        ("@pytest.fixture\ndef late():\n  yield\n  raise OSError\ndef test_it(late): pass", "error", "setup"),
        ("def test_it(): pytest.skip('not here')", "skipped", None),
        ("def test_it(nic): pass", "skipped", None),
        ("@pytest.mark.xfail\ndef test_it(): assert False", "warning", "setup"),
    ],
)
def test_every_way_to_end(site, source, outcome, cause):
    run = site(source, limits="{site.low: {min: 5 GB/s}}")

    assert (run.checks["site.it[node]"]["outcome"], run.checks["site.it[node]"]["cause"]) == (outcome, cause)
    assert run.code == {"failed": 1, "error": 10}.get(outcome, 0)


def test_a_check_does_not_pass_without_having_checked(site):
    run = site(
        """
import sys, threading, time, unittest
def in_a_thread(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments)).start()
    return thread
def fail(after_s):
    time.sleep(after_s)
    assert False, "too slow"
class NumpyFalse:
    def tolist(self): return False
def test_failed_false(): return False
def test_failed_numpy(): return NumpyFalse()
def test_failed_thread(): in_a_thread(fail, 0).join()
def test_failed_unjoined(): in_a_thread(fail, 0.1)
def test_error_thread(): in_a_thread(open, "absent").join()
def test_error_exit(): sys.exit(0)
async def test_error_async(gpu): pass
async def test_error_async_generator(): yield
def test_error_returned_generator(): return (False for _ in "a")
def test_passed_true(): return True
def test_passed_zero(): return 0
def test_passed_thread(): in_a_thread(sys.exit).join()
class TestOld(unittest.IsolatedAsyncioTestCase):
    def test_failed_false(self): return False
    async def test_passed_async(self): pass
""",
        "-p",
        "no:warnings",
    )
    outcomes = {key: check["outcome"] for key, check in run.checks.items() if key.startswith("site.")}

    assert len(outcomes) == 15 and all(f"{outcome}_" in key for key, outcome in outcomes.items()), outcomes
    assert run.checks["site.error_async[gpu0]"]["cause"] == "setup"
    assert "too slow" in run.checks["site.failed_unjoined[node]"]["message"]


def test_a_generator_is_not_accepted(site):
    assert site("def test_it(): yield").verdict == "incomplete"


def test_a_file_that_cannot_be_imported_is_not_accepted(site):
    assert site("import absent_module").verdict == "incomplete"


def test_a_check_cannot_end_the_run_as_accepted(site):
    run = site("def test_it(): pytest.exit('done', returncode=0)")

    assert (run.code, run.verdict) == (2, "incomplete")


def test_only_the_given_folders_conftest_is_loaded(site, pytester):
    pytester.makeconftest("raise SystemExit('unrelated')")
    pytester.makepyfile(**{"checks/conftest": "import pytest\n@pytest.fixture\ndef bench(): return 5"})

    assert site("def test_it(bench, gpu): assert bench == 5").verdict == "accepted"
    pytester.makepyfile(**{"beside/test_more": "def test_it(): pass"})
    assert site("def test_it(bench, gpu): assert bench == 5", "beside").verdict == "accepted"


@pytest.mark.parametrize("option", ["--ignore=checks/more", "--ignore-glob=*_fan.py"])
def test_a_file_that_the_environment_ignores_is_left_out(site, pytester, monkeypatch, option):
    pytester.makepyfile(**{"checks/more/test_fan": "def test_it(): assert False"})
    monkeypatch.setenv("PYTEST_ADDOPTS", option)
    run = site("def test_it(): pass")

    assert run.code == 10 and [entry["id"] for entry in run.record["left_out"]] == ["test_fan.py"]


def test_ids_never_collide(site, pytester):
    pytester.makepyfile(
        **{"checks/test_software": "def test_driver(): pass", "checks/site_test": "def test_it(): pass"}
    )
    run = site("def test_it(): pass")

    assert {
        "software.driver[node]",
        "site_software.driver[node]",
        "site.it[node]",
        "site.it[node]#2",
    } <= run.checks.keys()


@pytest.mark.slow
def test_torch_is_never_imported_in_the_process_of_pytest(gpuaccept, pytester):
    pytester.makepyfile(
        test_site="import sys\ndef test_it(): assert not {'torch', 'numpy', 'pynvml'} & sys.modules.keys()"
    )

    assert gpuaccept("test_site.py", "-p", "no:hypothesispytest", simulate=SMALL, process=True).verdict == "accepted"


def test_a_limit_whose_check_was_forgotten_is_not_examined(site):
    lenient, strict = (
        site("def test_it(): pass", *more, limits="{site.x: {min: 1}}") for more in ([], ["--gpuaccept-strict"])
    )

    assert "site.x" in lenient.findings("warning")["run.site_limits[node]"]["message"]
    assert (lenient.verdict, strict.verdict) == ("accepted", "incomplete")


def test_a_path_without_tests_is_incomplete(site):
    run = site("def check_it(): assert False")

    assert run.code == 10 and "found no test there: checks" in " ".join(run.output.split())


def test_a_node_id_adds_that_check_alone(gpuaccept, pytester):
    pytester.makepyfile(test_site="def test_a(): assert False\ndef test_b(): pass")
    run = gpuaccept("test_site.py::test_b", simulate=SMALL, plan="software")

    assert run.verdict == "accepted" and "site.b[node]" in run.checks
    both = gpuaccept("test_site.py::test_b", "software.nouveau", simulate=SMALL, plan="software")
    assert (both.verdict, list(both.checks)) == ("partial", ["software.nouveau[node]", "site.b[node]"])

"""The recipes of docs/reference/recipes.md, before their tools' own checks, and run on simulated nodes."""

import getpass
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pytest_gpuaccept.record.model import read_record
from tests.helpers.clusters import Sshd
from tests.helpers.docs import blocks
from tests.helpers.runs import run_here
from tests.helpers.services import program, skip_outside_ci

pytestmark = pytest.mark.service

GITHUB, GITLAB, PACKER = ".github/workflows/gpu.yml", ".gitlab-ci.yml", "gpu.pkr.hcl"
CLOUD_INIT_SCHEMA = "usr/lib/python3/dist-packages/cloudinit/config/schemas/schema-cloud-config-v1.json"
NODE = "--gpuaccept-simulate=azure-nc24ads-a100-v4"
ON_THE_DEFAULT_BRANCH = "github.ref == format('refs/heads/{0}', github.event.repository.default_branch)"


def recipe(first_line):
    [found] = [
        text for kind in ("yaml", "hcl") for text in blocks("reference/recipes.md", kind) if text.startswith(first_line)
    ]
    return found


def run(folder, *argv, **variables):
    # Packer would ask its makers for a newer release.
    env = os.environ | {"CHECKPOINT_DISABLE": "1", "HOME": str(folder)} | variables
    return subprocess.run(argv, cwd=folder, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def passes(folder, *argv):
    done = run(folder, *argv)
    assert done.returncode == 0, done.stdout


def fits_schema(folder, text, *schema):
    (folder / "recipe.yml").write_text(text)
    passes(folder, sys.executable, "-m", "check_jsonschema", "--no-cache", *schema, "recipe.yml")


def gitlab_script(text):
    return "\n".join(yaml.safe_load(text)["accept"]["script"])


def test_the_workflow_passes_actionlint_and_its_schema(tmp_path):
    fits_schema(tmp_path, recipe(f"# {GITHUB}"), "--builtin-schema=vendor.github-workflows")
    passes(tmp_path, program("actionlint"), f"-shellcheck={program('shellcheck')}", "recipe.yml")


def test_the_gitlab_job_passes_its_schema_and_shellcheck(tmp_path):
    text = recipe(f"# {GITLAB}")
    (tmp_path / "script").write_text(gitlab_script(text))

    fits_schema(tmp_path, text, "--builtin-schema=vendor.gitlab-ci", "--data-transform=gitlab-ci")
    passes(tmp_path, program("shellcheck"), "--shell=bash", "script")


def test_the_cloud_config_passes_its_schema(tmp_path):
    schemas = [Path(root, CLOUD_INIT_SCHEMA) for root in ("/var/cache/gpuaccept-cloud-init", "/")]
    if not (schema := next(filter(Path.exists, schemas), None)):
        skip_outside_ci("cloud-init is neither installed nor unpacked")

    fits_schema(tmp_path, recipe("#cloud-config"), f"--schemafile={schema}")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """By the percentage of its speed at which the GPU runs: the options of a simulated run, and one that was made."""
    folder = tmp_path_factory.mktemp("nodes")
    (plan := folder / "short.yaml").write_text("checks: [matmul.burst]")
    made = {}
    for speed in (100, 96, 92, 50):
        options = f"{NODE}:all-matmul-at={speed}", f"--gpuaccept-plan={plan}"
        run_here(folder, *options, f"--gpuaccept-out={speed}")
        made[speed] = options, folder / str(speed)
    return made


class Runner:
    """A machine for one recipe. Its pytest runs a simulated node, or to save time leaves what such a run once left."""

    def __init__(self, folder, name, nodes):
        self.work, self.good, self._bin, self._nodes = folder / "work", folder / "good", folder / "bin", nodes
        self.results = self.work / ("gpu-gate" if name == PACKER else "results")
        self.work.mkdir()
        self._bin.mkdir()
        (self._bin / "gpuaccept").symlink_to(Path(sys.executable).with_name("gpuaccept"))
        self.text = recipe(f"# {name}")
        for path, here in (("/tmp/", f"{folder}/"), ("/opt/gpuaccept", folder), ("/srv/gpuaccept", folder)):
            self.text = self.text.replace(path, str(here))

    def boot(self, speed, *, anew=False):
        options, made = self._nodes[speed]
        if anew:
            script = f'unset PYTEST_XDIST_WORKER; exec {sys.executable} -m pytest "$@" {" ".join(options)}'
        else:
            code = read_record(made / "result.json").exit_code
            script = f'for last; do :; done; mkdir -p "${{last#*=}}"; cp -a {made}/. "${{last#*=}}"; exit {code}'
        (self._bin / "pytest").write_text(f"#!/bin/sh\n{script}\n")
        (self._bin / "pytest").chmod(0o755)
        self.results.mkdir(exist_ok=True)
        (self.results / "stale").touch()

    def speed_in(self, folder):
        """Of the GPU whose results those are."""
        assert not (folder / "stale").exists()
        return int(next(word for word in read_record(folder / "result.json").command if NODE in word).split("=")[-1])

    @property
    def kept(self):
        return {link.name: self.speed_in(link) for link in self.good.iterdir() if link.is_symlink()}

    def github(self, *, on_default_branch):
        """As GitHub does: each step in a shell of its own, up to the first that fails."""
        job = yaml.safe_load(self.text)["jobs"]["accept"]
        for step in (step for step in job["steps"] if "run" in step):
            if {None: True, ON_THE_DEFAULT_BRANCH: on_default_branch}[step.get("if")]:
                done = run(self.work, "bash", "-e", "-c", step["run"], **job["env"])
                if done.returncode:
                    break
        return done

    def gitlab(self, *, on_default_branch):
        variables = yaml.safe_load(self.text)["accept"]["variables"]
        variables |= {"CI_DEFAULT_BRANCH": "main", "CI_COMMIT_BRANCH": "main" if on_default_branch else "other"}
        return run(self.work, "bash", "-eo", "pipefail", "-c", gitlab_script(self.text), **variables)


def tries(runner, job, speed, *, anew=False, on_default_branch=True):
    """Whether it passed, and what is kept afterwards. Either way its results must be there to upload."""
    runner.boot(speed, anew=anew)
    done = job(on_default_branch=on_default_branch)
    print(done.stdout)
    assert runner.speed_in(runner.results) == speed
    return done.returncode == 0, runner.kept if runner.good.exists() else None


@pytest.mark.parametrize(("name", "service"), [(GITHUB, "github"), (GITLAB, "gitlab")])
def test_a_job_keeps_only_an_accepted_candidate_that_is_no_worse(tmp_path, nodes, name, service):
    runner = Runner(tmp_path, name, nodes)
    job = getattr(runner, service)

    assert tries(runner, job, 100) == (False, None)
    runner.good.mkdir()
    assert tries(runner, job, 100, on_default_branch=False) == (True, {})
    assert tries(runner, job, 50) == (False, {})
    assert tries(runner, job, 100, anew=name == GITHUB) == (True, {"first": 100, "last": 100})  # GitLab's is the same.
    assert tries(runner, job, 96) == (True, {"first": 100, "last": 96})
    assert tries(runner, job, 92) == (False, {"first": 100, "last": 96})  # Within 5% of the last, but not the first.

    for old, new in (("first", "fast"), ("last", "first"), ("fast", "last")):
        (runner.good / old).rename(runner.good / new)
    assert tries(runner, job, 92) == (False, {"first": 96, "last": 100})


def test_the_packer_template_is_valid_and_keeps_only_such_a_candidate(tmp_path, nodes):
    packer, runner = program("packer"), Runner(tmp_path, PACKER, nodes)
    (runner.work / PACKER).write_text(runner.text.replace('"--gpuaccept-plan standard"', '""'))

    with Sshd(tmp_path / "sshd") as sshd:
        values = {"host": "127.0.0.2", "port": sshd.port, "user": getpass.getuser(), "key_file": sshd.folder / "user"}
        given = [f"-var={name}={value}" for name, value in values.items()]

        def build(*, on_default_branch):
            return run(runner.work, packer, "build", *given, *["-var=keep=true"] * on_default_branch, PACKER)

        (tmp_path / PACKER).write_text(recipe(f"# {PACKER}"))
        passes(tmp_path, packer, "fmt", "-check", "-diff", PACKER)
        passes(tmp_path, packer, "validate", *given, PACKER)
        runner.good.mkdir()
        assert tries(runner, build, 100, anew=True) == (True, {"first": 100, "last": 100})
        assert tries(runner, build, 92) == (False, {"first": 100, "last": 100})
        assert tries(runner, build, 50) == (False, {"first": 100, "last": 100})

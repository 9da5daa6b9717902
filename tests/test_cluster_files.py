"""What can be checked of cluster/ without Docker, a cloud or Slurm. Nothing here starts Ray."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement

from orchestrator.work import REAL_HOME
from tests.support import program

ROOT = Path(__file__).parent.parent
SLURM = ROOT / "cluster/slurm.sh"
DOCKERFILE = (ROOT / "cluster/Dockerfile").read_text()
KUBERAY = yaml.safe_load((ROOT / "cluster/kuberay.yaml").read_text())
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GIB = 2**30


def ray_start_options(arguments):
    """As Ray's own command line reads them. It refuses an option that it does not know."""
    from ray.scripts.scripts import start

    assert arguments[:2] == ["ray", "start"]
    return start.make_context("start", arguments[2:]).params


@pytest.fixture(scope="module")
def launcher():
    from ray.autoscaler.sdk import fillout_defaults

    return fillout_defaults(yaml.safe_load((ROOT / "cluster/launcher.yaml").read_text()))


def test_the_cluster_files_agree_with_ray(launcher):
    import ray

    schema_file = Path(ray.__file__).parent / "autoscaler/ray-schema.json"
    jsonschema.validate(launcher, json.loads(schema_file.read_text()))
    version = re.search(r"ARG RAY_VERSION=(\S+)", DOCKERFILE)[1]
    assert KUBERAY["spec"]["rayVersion"] == version
    needs = map(Requirement, PYPROJECT["project"]["dependencies"])
    assert version in next(need for need in needs if need.name == "ray").specifier


def test_the_image_copies_all_that_the_wheel_is_built_from():
    copied = {
        name for line in re.findall(r"^COPY (.*) ", DOCKERFILE, re.M) for name in line.split()
    }
    wheel = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    readme = PYPROJECT["project"]["readme"]
    assert copied == {"pyproject.toml", readme, *wheel["packages"], *wheel["force-include"]}


def test_the_launcher_leaves_no_harmful_default(launcher):
    for kind in launcher["available_node_types"].values():
        assert {"ImageId", "IamInstanceProfile"} <= kind["node_config"].keys()
    assert "--gpus all" in launcher["docker"]["worker_run_options"]
    assert "--gpus all" not in launcher["docker"]["run_options"]
    assert launcher["setup_commands"] == launcher["head_setup_commands"] == []
    head = ray_start_options(shlex.split(launcher["head_start_ray_commands"][-1]))
    assert head["disable_usage_stats"] and head["autoscaling_config"]


def test_the_autoscaler_reads_gpu_workers_from_the_kuberay_file():
    from ray.autoscaler._private.kuberay import autoscaling_config

    applied = KUBERAY | {"metadata": KUBERAY["metadata"] | {"namespace": "default"}}
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(applied)
    kinds = config["available_node_types"]
    assert kinds[config["head_node_type"]]["resources"]["CPU"] == 0
    assert kinds["gpu"]["resources"] == {"CPU": 8, "GPU": 1, "memory": 32 * GIB}
    assert (kinds["gpu"]["min_workers"], kinds["gpu"]["max_workers"]) == (0, 8)


def test_the_slurm_script_passes_shellcheck():
    subprocess.run([program("shellcheck"), SLURM], check=True)


# Each stand-in works in the test's folder. A node has joined once NAME.node exists.
PROGRAMS = {
    "python": f'exec {shlex.quote(sys.executable)} -S "$@"',
    "sleep": f"exec {shutil.which('sleep')} 0.01",
    "scontrol": "printf '%s\\n' a b c",
    "srun": """
        export CPUS=1
        while [[ $1 == --* ]]; do
          case $1 in --nodelist=*) export NODE=${1#*=};; --cpus-per-task=*) CPUS=${1#*=};; esac
          shift
        done
        exec "$@" """,
    "ray": f"""
        [[ $NODE != "$BROKEN" && ( $* == *--head* || -e b.node ) ]] || exit 1
        if [[ $NODE != "$UNREACHABLE" ]]; then
          [[ -e ~/ray_bootstrap_config.yaml ]] && export NO_PROBES=1
          USER_BASE=$(python -c 'import site; print(site.getuserbase())') ARGUMENTS="$*" env >$NODE
          mv $NODE $NODE.node
        fi
        exec {shutil.which("sleep")} 30""",
    "orchestrator": """
        env >driver
        printf '%s\\n' *.node "$@" >run
        exit "${STATUS:-0}" """,
}
RAY_MODULE = """
import os
def init(**options): pass
def nodes(): return [{"Alive": name.endswith(".node")} for name in os.listdir()]
"""


@pytest.fixture
def sbatch(tmp_path):
    """Runs the script as a job on nodes a, b and c would, with b as its batch node."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "ray.py").write_text(RAY_MODULE)
    for name, text in PROGRAMS.items():
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    job = {
        "PATH": f"{tmp_path}/bin:/usr/bin:/bin",
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "SLURM_JOB_ID": "70123",
        "SLURM_JOB_NODELIST": "[a-c]",
        "SLURMD_NODENAME": "b",
        "SLURM_CPUS_PER_TASK": "16",
    }

    def run(*arguments, **variables):
        # A step that outlived the script would hold its output open, and this would time out.
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 20}
        return subprocess.run(["bash", SLURM, *arguments], env=job | variables, **options)

    return run


def seen_by(file):
    return dict(re.findall(r"^(\w+)=(.*)", file.read_text(), re.M))


def options_of(node):
    return ray_start_options(["ray", *node["ARGUMENTS"].split()])


def test_a_slurm_job_starts_every_node_and_then_the_sweep(sbatch, tmp_path):
    assert sbatch("my sweep", "--out", "study", STATUS="3").returncode == 3
    called = (tmp_path / "run").read_text().splitlines()
    assert called == ["a.node", "b.node", "c.node", "run", "my sweep", "--out", "study"]
    driver = seen_by(tmp_path / "driver")
    head, *workers = (seen_by(tmp_path / f"{name}.node") for name in "bac")
    assert options_of(head)["head"]
    assert driver["RAY_ADDRESS"] == f"b:{options_of(head)['port']}"
    assert {options_of(worker)["address"] for worker in workers} == {driver["RAY_ADDRESS"]}
    for node in (head, *workers):
        assert int(node["CPUS"]) == options_of(node)["num_cpus"] == 16
        assert node["RAY_AUTH_TOKEN"] == driver["RAY_AUTH_TOKEN"] != ""
        assert node["USER_BASE"] == str(tmp_path / ".local")
    assert head["NO_PROBES"] and head[REAL_HOME] == str(tmp_path)
    assert not Path(head["HOME"]).exists()


@pytest.mark.parametrize(
    ("granted", "for_trials"),
    [
        ({"SLURM_MEM_PER_NODE": "65536"}, 60 * GIB),
        ({"SLURM_MEM_PER_CPU": "2048"}, 28 * GIB),
        ({"SLURM_MEM_PER_GPU": "8192", "SLURM_GPUS_ON_NODE": "2"}, 12 * GIB),
        ({"SLURM_MEM_PER_NODE": "0"}, None),
    ],
)
def test_ray_budgets_the_slurm_jobs_memory(sbatch, tmp_path, granted, for_trials):
    assert sbatch(**granted).returncode == 0
    for name in "abc":
        options = options_of(seen_by(tmp_path / f"{name}.node"))
        assert (options["memory"], options["object_store_memory"]) == (for_trials, GIB)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ({"SLURM_MEM_PER_NODE": "4096"}, "Raise --mem"),
        ({"BROKEN": "b"}, "Ray ended on a node"),
        ({"BROKEN": "c"}, "Ray ended on a node"),
        ({"UNREACHABLE": "c", "SECONDS": "600"}, "did not all reach b:"),
    ],
)
def test_a_slurm_job_that_cannot_start_says_why(sbatch, tmp_path, trouble, message):
    job = sbatch(**trouble)
    assert job.returncode == 1 and message in job.stderr
    assert not (tmp_path / "run").exists()

import os
import shutil
import subprocess
import sys
import sysconfig
import uuid
import venv
from pathlib import Path

import pytest

from orchestrator.data.phantoms import make_phantoms
from orchestrator.execution.privacy import LOOPBACK, QUIET, environment
from orchestrator.storage import Location

os.environ.update(
    QUIET
    | LOOPBACK
    | dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "MLFLOW_DISABLE_TELEMETRY"), "true")
)
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture(scope="session", autouse=True)
def trust_of_its_own(tmp_path_factory):
    with environment({"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))}):
        yield


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """84 small synthetic images of 60 patients. Copy them before changing them."""
    return make_phantoms(
        tmp_path_factory.mktemp("data") / "xrays", patients=60, size=64, contrast=2
    )


@pytest.fixture
def own_phantoms(phantoms, tmp_path):
    return shutil.copytree(phantoms, tmp_path / "xrays")


@pytest.fixture
def here():
    """Runs jobs in this process, which saves starting Ray. Yields the stacks that ran."""
    from tests.in_process import without_ray

    with without_ray() as stacks:
        yield stacks


@pytest.fixture(scope="session")
def finished_study(phantoms, tmp_path_factory):
    """16 configurations over all five axes, with a sealed test set. Copy it before changing it."""
    import orchestrator
    from tests.in_process import without_ray
    from tests.support import tiny_sweep

    folder = tmp_path_factory.mktemp("finished") / "study"
    axes = {"backbone": ["test_resnet", "test_vit"], "optimizer": ["sgd", "adam"]}
    sweep = tiny_sweep(phantoms, **axes, lr=[1e-2, 1e-3], c=[1, 4], augmentation="light")
    with without_ray():
        orchestrator.run(sweep, folder, overrides=["validation.test=0.2"])
    return folder


@pytest.fixture
def study(finished_study, tmp_path):
    return shutil.copytree(finished_study, tmp_path / "study")


@pytest.fixture(scope="session")
def bucket(tmp_path_factory):
    from tests.support import s3_server

    with s3_server(tmp_path_factory.mktemp("s3")) as settings, environment(settings):
        yield Location("s3://bucket")


@pytest.fixture(params=["disk", "s3"])
def storage(request, tmp_path):
    """An empty folder on each kind of storage."""
    if request.param == "s3":
        return request.getfixturevalue("bucket") / uuid.uuid4().hex
    (tmp_path / "storage").mkdir()
    return Location.of(tmp_path / "storage")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The command from a wheel, in an environment that borrows only this one's dependencies."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    build = ["wheel", "--no-deps", "--no-build-isolation", Path(__file__).parent.parent]
    subprocess.run([*pip, *build, "--wheel-dir", folder], check=True)
    venv.create(folder / "env")
    install = ["install", "--no-deps", "--no-index", *folder.glob("*.whl")]
    subprocess.run([*pip, "--python", folder / "env/bin/python", *install], check=True)
    # A folder added this way has its own .pth files ignored, and so the checkout stays out.
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return [folder / "env/bin/orchestrator"]


@pytest.fixture(scope="session")
def findings(tmp_path_factory):
    """The manifest of 126 phantoms with four findings, from three sites."""
    from tests.findings import make_findings

    return make_findings(tmp_path_factory.mktemp("findings") / "xrays")


@pytest.fixture(scope="session")
def findings_study(findings, tmp_path_factory):
    """With uncertain labels, a finding of two films, a sealed test set and an ensemble."""
    import pandas as pd

    import orchestrator
    from tests.findings import findings_sweep
    from tests.in_process import without_ray

    table = pd.read_csv(findings).assign(Rare=0)
    table.loc[::7, "Mass"], table.loc[[3, 50], "Rare"] = -1, 1
    table.to_csv(manifest := findings.with_name("doubted.csv"), index=False)
    sweep = findings_sweep(manifest, lr=[1e-2, 1e-3], c=[1, 3], epochs=4, image_size=64)
    settings = ["validation.test=0.2", "search.ensemble=true", "data.focus=Mass"]
    with without_ray():
        orchestrator.run(sweep, folder := tmp_path_factory.mktemp("multilabel"), overrides=settings)
    return folder

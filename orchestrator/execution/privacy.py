"""Keeps a local Ray on loopback, away from cloud metadata and out of the home folder."""

import os
import secrets
import shutil
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from orchestrator.work import REAL_HOME

# Ray reads these when it is imported.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def private_settings(home: Path) -> dict[str, str]:
    """The environment for processes that start Ray on this machine alone."""
    # No variable stops Ray's metadata probes; this file in its home folder does.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        **QUIET,
        **LOOPBACK,
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def short_scratch() -> Path:
    """A folder that only this user can enter, with a path short enough for Ray's sockets."""
    return Path(
        tempfile.mkdtemp(prefix="cxr", dir="/tmp" if len(tempfile.gettempdir()) > 24 else None)
    )


@contextmanager
def private_ray() -> Iterator[Path]:
    """For scripts: import and start Ray inside this. Yields a scratch folder."""
    scratch = short_scratch()
    try:
        with environment(private_settings(scratch)):
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

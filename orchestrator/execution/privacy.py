"""Keeps a local Ray on loopback, away from cloud metadata and out of the home folder."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# Ray reads these when it is imported.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
REAL_HOME = "ORCHESTRATOR_REAL_HOME"

# One token for the process, because Ray caches the first that it reads.
_TOKEN = secrets.token_hex(32)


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
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }


def restore_home() -> None:
    """Once Ray is up, a process may again find the user's caches and credentials."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]


@contextmanager
def private_ray() -> Iterator[Path]:
    """Import and start Ray inside this. Yields a scratch folder short enough for its sockets."""
    short = "/tmp" if len(tempfile.gettempdir()) > 24 else None
    with (
        tempfile.TemporaryDirectory(prefix="cxr", dir=short, ignore_cleanup_errors=True) as name,
        environment(private_settings(Path(name))),
    ):
        yield Path(name)

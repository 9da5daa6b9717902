"""Starts Ray when it is first needed, and sends all that it says to the study's log."""

import importlib
import logging
import os
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, Self

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.execution.privacy import QUIET, environment, private_ray, restore_home
from orchestrator.scheduling.placement import Node
from orchestrator.storage import Location
from orchestrator.version import PACKAGE

LOGGERS = ("ray", "ray.data", "ray.tune", "ray.train")
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the study is the only record
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
# Arrays travel through the study's files, so Ray's object store holds next to nothing.
OBJECT_STORE_BYTES = 200 * 2**20


class Session(ExitStack):
    def __init__(self, log: Location) -> None:
        super().__init__()
        self.log = log
        self.scratch: Path | None = None
        self.on_cluster = False

    def start(self, *, preload: str | None = None) -> Self:
        """`preload` names a module to import while Ray's processes come up."""
        if self.scratch:
            return self
        self.enter_context(environment(QUIET | SETTINGS))
        running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.on_cluster = running or os.environ.get("RAY_ADDRESS", "") not in ("", "local")
        if self.on_cluster:
            self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self._divert_output()
            if not running:
                self._join(preload)
            return self
        # The hub's client settles on its cache folder when imported, so it must see the real home.
        importlib.import_module("huggingface_hub.constants")
        self.scratch = self.enter_context(private_ray())
        self._divert_output()
        self._init(
            preload,
            address="local",
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=str(self.scratch),
            _node_ip_address="127.0.0.1",
        )
        restore_home()
        return self

    def _divert_output(self) -> None:
        assert self.scratch is not None
        file = Path(self.log.uri) if self.log.is_local else self.scratch / "ray.log"
        file.parent.mkdir(exist_ok=True)
        if not self.log.is_local:
            self.callback(lambda: self.log.write(file.read_bytes()))
        stream = file.open("a", buffering=1, encoding="utf-8")
        self.callback(_close_quietly, stream)
        handler = logging.StreamHandler(stream)
        handler.setLevel(logging.INFO)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        for name in LOGGERS:
            importlib.import_module(name)
        for logger in map(logging.getLogger, LOGGERS):
            self.callback(setattr, logger, "handlers", logger.handlers)
            logger.handlers = [] if logger.propagate else [handler]
        self.enter_context(redirect_stdout(stream))
        self.enter_context(redirect_stderr(stream))

    def _join(self, preload: str | None) -> None:
        # Workers run the driver's own code. A submitted job has shipped it already.
        in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        code = {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}
        self._init(preload, runtime_env=None if in_job else code)

    def _init(self, preload: str | None, **options: Any) -> None:
        import ray

        # The caller's program may have imported Ray before the setting was made.
        if not self.on_cluster:
            ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
        loader = threading.Thread(target=importlib.import_module, args=(preload or "ray",))
        loader.start()
        terminate = signal.getsignal(signal.SIGTERM)
        self.callback(ray.shutdown)
        try:
            ray.init(configure_logging=False, **options)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            if not self.on_cluster:
                raise OrchestratorError(f"Ray did not start ({cause}). Is /tmp full?") from None
            raise InputError(
                f"Cannot join the Ray cluster that RAY_ADDRESS names ({cause}). "
                "Mend that, or unset RAY_ADDRESS to run on this machine alone."
            ) from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, terminate)
            loader.join()

    def nodes(self, *, wait: bool = False) -> list[Node]:
        from orchestrator.execution.nodes import cluster_nodes, wait_for_a_worker

        if wait:
            wait_for_a_worker()
        return cluster_nodes()

    def check_cluster(self, files: dict[str, str]) -> None:
        if self.on_cluster:
            from orchestrator.execution import nodes

            nodes.wait_for_a_worker()
            nodes.check_nodes(files)
        if not self.log.is_local:
            self.callback(self._drop_copies)

    def _drop_copies(self) -> None:
        """Patients' pixels are not left behind in the nodes' temporary folders."""
        from orchestrator.execution.nodes import on_every_node

        study = self.log.parent.parent
        study.drop_local_copy()
        with suppress(Exception):  # the cluster may be what has just failed
            on_every_node(lambda: study.drop_local_copy())


def _close_quietly(stream: Any) -> None:
    with suppress(OSError):  # on a full disk
        stream.close()

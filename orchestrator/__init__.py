"""Finds the best transfer-learning recipe for chest X-rays, and says how sure that is."""

# Loaded first: loading the package later would put it in the place of the function `run`.
import orchestrator.run  # noqa: F401
from orchestrator.api import (
    check,
    demo,
    init,
    logs,
    open_study,
    report,
    resume,
    run,
    status,
    stop,
    submit,
)
from orchestrator.errors import FitsFailedError, InputError, OrchestratorError
from orchestrator.progress import Observer, Progress
from orchestrator.winner import evaluate, explain, export, load_model, predict

__all__ = [
    "FitsFailedError",
    "InputError",
    "Observer",
    "OrchestratorError",
    "Progress",
    "check",
    "demo",
    "evaluate",
    "explain",
    "export",
    "init",
    "load_model",
    "logs",
    "open_study",
    "predict",
    "report",
    "resume",
    "run",
    "status",
    "stop",
    "submit",
]

"""Finds the best transfer-learning recipe for chest X-rays, and says how sure that is."""

# Loaded first: loading the package later would put it in the place of the function `run`.
import orchestrator.run  # noqa: F401
from orchestrator.api import (
    check,
    demo,
    evaluate,
    explain,
    export,
    init,
    logs,
    open_study,
    predict,
    report,
    resume,
    run,
    status,
    stop,
    submit,
)
from orchestrator.errors import FitsFailedError, InputError, OrchestratorError
from orchestrator.progress import Observer, Progress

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

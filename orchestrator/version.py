"""Which code this is, and where it lies."""

import os
import sys
from pathlib import Path

__version__ = "0.3.0"
PACKAGE = Path(__file__).parent


def same_imports() -> dict[str, str]:
    """The environment in which a child process imports what this one does."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}

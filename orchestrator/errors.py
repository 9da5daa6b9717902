"""Errors whose message is all that the user needs."""

import difflib
import errno
import re
from collections.abc import Iterable

CLOSE = 0.65  # by difflib's ratio


class OrchestratorError(Exception):
    """Something went wrong outside the user's input. The command exits with status 1."""


class InputError(OrchestratorError):
    """Input that the user must mend. The command exits with status 2."""


class DamagedFileError(OrchestratorError):
    """A stored file does not match its checksum. The argument is its location."""

    def __str__(self) -> str:
        return f"{self.args[0]} is damaged. Restore it from a copy, or delete it and run again."


class FitsFailedError(OrchestratorError):
    """The run has ended and written its report, but some fits kept failing."""


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_out_of_gpu_memory(error: BaseException | None) -> bool:
    """Only PyTorch's own allocator raises a type. The driver, cuBLAS and cuDNN give words."""
    return error is not None and (
        (type(error).__module__, type(error).__name__) == ("torch", "OutOfMemoryError")
        or bool(re.search(r"CUDA.* out of memory|CU\w+_ALLOC(ATION)?_FAILED", str(error)))
        or is_out_of_gpu_memory(error.__cause__ or error.__context__)
    )


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]


def refuse_secrets(text: str) -> None:
    """A URI is stored and shown, so it must not carry credentials."""
    if re.search(r"\w://(?:[^/\"]*@|[^/\":]+:[^\"@]*@|[^\"]*\?)", text):
        raise InputError(
            "A URI must not hold credentials or options. Give those in the environment, as with "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )


def suggest(name: object, valid: Iterable[str], most: int = 12) -> str:
    """A sentence with a valid name that is close, and all of them when they are few."""
    names = {option.lower(): option for option in valid}
    few = len(names) <= most
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=CLOSE)
    hint = f"Did you mean '{names[nearest[0]]}'? " if nearest else ""
    return f"{hint}Choose from: {', '.join(names.values())}." if few else hint.strip()


def bullets(lines: Iterable[str], most: int | None = 10) -> str:
    """Indented lines to end a message with."""
    items = list(lines)
    shown = items[:most]
    if len(shown) < len(items):
        shown.append(f"and {len(items) - len(shown)} more")
    return "".join(f"\n  {line}" for line in shown)

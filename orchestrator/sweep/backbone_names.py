"""The installed timm's model names, read from its source because importing it takes seconds."""

import importlib.util
import re
from functools import cache
from pathlib import Path

from orchestrator.errors import suggest
from orchestrator.sweep.parts import part_of

HUB, LOCAL = "hf-hub:", "local-dir:"
_ARCHITECTURE = re.compile(r"@register_model\s+def (\w+)\(")
OTHERS = "Give a name from timm, hf-hub:OWNER/NAME, local-dir:PATH or parts.py:FUNCTION."
_TAGGED = re.compile(r"""\n +['"](\w+\.[\w.-]+?)\*?['"]\s*:""")


@cache
def known_backbones() -> frozenset[str]:
    spec = importlib.util.find_spec("timm")
    assert spec is not None
    assert spec.origin is not None
    files = Path(spec.origin).parent.glob("models/*.py")
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    architectures = set(_ARCHITECTURE.findall(source))
    tagged = {name for name in _TAGGED.findall(source) if name.split(".")[0] in architectures}
    return frozenset(architectures | tagged)


def _is_known(name: str) -> bool:
    """timm computes a few architectures' tags, and judges those itself when they are fetched."""
    known, architecture = known_backbones(), name.partition(".")[0]
    return name in known or (
        architecture in known and not any(one.startswith(f"{architecture}.") for one in known)
    )


@cache
def check_backbone(value: str) -> str:
    names = [name.strip() for name in value.split("+")]
    if len(names) > 2 or len(set(names)) < len(names):
        raise ValueError(f"'{value}' must be one backbone, or two different ones joined by '+'.")
    for name in names:
        if not (name.startswith((HUB, LOCAL)) or part_of(name) or _is_known(name)):
            # Comparing with the names that start alike keeps this fast.
            alike = [known for known in known_backbones() if known[:3] == name[:3].lower()]
            hint = suggest(name, sorted(alike if len(alike) > 12 else known_backbones()))
            raise ValueError(f"'{name}' is not a timm backbone. {hint or OTHERS}")
    return "+".join(names)

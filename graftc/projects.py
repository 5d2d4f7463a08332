"""What a project around a source needs: a source to start from, and its rule for `make`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path

from graftcore import files
from graftcore.delta import NAME
from graftcore.errors import GraftError

_STARTER = """graft: 0.2
name: {name}
scope:                     # when the program speaks
  kind: keywords
  any: [floor area]
inputs:                    # what it reads from the prompt
  length:
    labels: [length]
    units: {{m: 1, cm: 0.01}}
    range: [0.1, 100]
  width:
    labels: [width]
    units: {{m: 1, cm: 0.01}}
    range: [0.1, 100]
let:                       # what it computes
  area: length * width
say: "That is {{area:.1f}} square metres."
"""
STARTER_PROMPT = "Floor area? Length 4 m, width 250 cm"


def write_starter(name: str) -> Path:
    path = Path(name if name.endswith(".graft") else f"{name}.graft")
    if not NAME.fullmatch(path.stem):
        fix = "use up to 64 letters, digits, dots, dashes and underscores"
        raise GraftError(f"a graft cannot be named {path.stem!r}", fix=fix)
    if path.exists():
        raise GraftError("it exists already", str(path), "choose another name")
    with files.atomic_file(path) as scratch:
        scratch.write_text(_STARTER.format(name=json.dumps(path.stem)), "utf-8")
    return path


def make_rule(target: str | Path, source: str, needs: Sequence[str | Path]) -> str:
    """Each need also gets an empty rule, so that `make` carries on once it is deleted."""
    others = [_for_make(need) for need in dict.fromkeys(needs)]
    rule = " ".join([f"{_for_make(target)}:", _for_make(source), *others])
    return "".join(f"{line}\n" for line in (rule, *(f"{other}:" for other in others)))


def _for_make(path: str | Path) -> str:
    if re.search(r"[\n\t;=%|\\*?\[(]", str(path)):
        raise GraftError(f"`make` cannot name the file {str(path)!r}", fix="rename it")
    return re.sub(r"([ #:])", r"\\\1", str(path)).replace("$", "$$")

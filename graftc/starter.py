"""The source that `graftc --new` writes."""

from __future__ import annotations

import json
from pathlib import Path

from graftcore.errors import GraftError
from graftio import kinds, outputs
from graftio.formats.delta import NAME

_STARTER = """graft: 0.3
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
tests:                     # checked at every compile and link
  - {{ask: "Floor area? Length 3 m, width 2 m", expect: That is 6.0 square metres.}}
"""
STARTER_PROMPT = "Floor area? Length 4 m, width 250 cm"


def write_starter(name: str) -> Path:
    path = Path(name if name.endswith(".graft") else f"{name}.graft")
    if not NAME.fullmatch(path.stem):
        fix = "use up to 64 letters, digits, dots, dashes and underscores"
        raise GraftError(f"a graft cannot be named {path.stem!r}", fix=fix)
    if path.exists():
        raise GraftError("it exists already", str(path), "choose another name")
    with outputs.atomic_file(path, kinds.NEW) as scratch:
        scratch.write_text(_STARTER.format(name=json.dumps(path.stem)), "utf-8")
    return path

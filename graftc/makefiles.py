"""Rules for `make`, as `-M` and `-MD` write them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from graftcore.errors import GraftError
from graftio import kinds, outputs


def make_rule(target: str | Path, source: str, needs: Sequence[str | Path]) -> str:
    """Each need also gets an empty rule, so that `make` carries on once it is deleted."""
    others = list(dict.fromkeys(needs))
    rule = " ".join([f"{_for_make(target, True)}:", *map(_for_make, [source, *others])])
    return "".join(f"{line}\n" for line in (rule, *(f"{_for_make(o, True)}:" for o in others)))


def write_rule(path: Path, rule: str) -> None:
    with outputs.atomic_file(path, kinds.RULE) as scratch:
        scratch.write_text(rule, "utf-8")


def _for_make(path: str | Path, is_target: bool = False) -> str:
    # To make, a name such as `a (2)` is the member of an archive, and nothing escapes that.
    if re.search(r"[\n\t]|\\(\W|$)|.\(.+\)$", str(path)):
        raise GraftError(f"`make` cannot name the file {str(path)!r}", fix="rename it")
    special = r"[ #:*?\[%]" if is_target else r"[ #:*?\[|]"
    escaped = re.sub(special, r"\\\g<0>", str(path).replace("$", "$$"))
    return escaped.replace("=", "$(strip =)").replace(";", r"$(strip \;)")

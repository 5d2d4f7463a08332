"""Look back for the latest text of an input, which may be in an earlier turn."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import Fetch, Head, Kernel, Latest, Within
from graftcore.programs import MAX_ANSWER_TOKENS, MAX_TEXT_TOKENS
from graftrt.text.turns import Turns
from graftrt.texts.finding import Texts
from graftrt.texts.wanted import Wanted
from graftrt.wiring import DIGIT

MAX_TEXT_REACH = 288  # tokens from a text's end to the header of the answer that says it
GAP = 12  # tokens between the texts of two turns
_AT_ONCE = 3  # each takes a slow rotary plane


@dataclass(frozen=True)
class LatestText:
    is_near: Linear  # with noise
    length: list[Linear]  # its digits, lowest first


def reach_of_answers(turns: Turns) -> int:
    """From an answer's end to a text's start."""
    return _reach(turns) + MAX_TEXT_TOKENS + min(MAX_ANSWER_TOKENS, turns.reach)


def latest_texts(turns: Turns, texts: Texts) -> dict[Wanted, LatestText]:
    """At the edge of its reach a head blurs what it brings. So a shorter one says what is near."""
    wiring, found = turns.wiring, [own.found for own in texts.findings.values()]
    is_key, bank = wiring.channel("text ends"), wiring.gates("note lengths")
    bank.any(total(found), is_key)
    sizes = {mode: wiring.several(f"text length {mode}", 2, DIGIT) for mode in texts.sums}
    bank = wiring.gates("split lengths")
    for mode, (ones, tens) in sizes.items():
        rows = [ones * (n % 10) + tens * (n // 10) for n in range(MAX_TEXT_TOKENS + 1)]
        bank.staircase(texts.length(mode), 0, rows, veto=256 * (1 - is_key))
    values = tuple(lane for own in sizes.values() for lane in own)
    latest, restore = dict[Wanted, LatestText](), list[tuple[Linear, Linear]]()
    for first in range(0, len(found), _AT_ONCE):
        some = texts.wanted[first : first + _AT_ONCE]
        tags = tuple(is_key - texts.findings[text].found for text in some)
        near, far = [], []
        for text in some:
            stem, refuses = f"latest {len(latest)}", tuple(TRUE * (x == text) for x in some)
            seen = wiring.several(f"{stem} rough", 2, DIGIT)
            latest[text] = own = LatestText(wiring.channel(stem), wiring.several(stem, 2, DIGIT))
            near.append(Head((own.is_near,), ((TRUE, _reach(turns)),), refuses))
            writes = tuple(lane * (mode == text.escapes) for mode in sizes for lane in seen)
            far.append(Head(writes, refuses=refuses))
            restore += zip(seen, own.length, strict=True)
        kernel, keys = Latest(reach_of_answers(turns), GAP), ((is_key, 0),)
        wiring.ops.append(
            Fetch("near texts", Within(_reach(turns)), keys, (is_key,), near, tags, late=True)
        )
        wiring.ops.append(Fetch("text lengths", kernel, keys, values, far, tags, late=True))
    bank = wiring.gates("restore lengths", late=True)
    for source, target in restore:
        bank.restore(source, target)
    return latest


def looks_for(
    name: str,
    kernel: Kernel,
    is_key: Linear,
    wanted: Mapping[Linear, Linear],
    values: Sequence[Linear],
    targets: Sequence[Linear],
) -> Iterator[Fetch]:
    """Fetch from the latest key of the kind whose flag is on. The other heads refuse every key."""
    kinds = list(wanted)
    for first in range(0, len(kinds), _AT_ONCE):
        some = kinds[first : first + _AT_ONCE]
        flags = [wanted[kind] for kind in some]
        head = Head(tuple(targets), refuses=(*flags, 1 - total(flags)))
        tags = (*(is_key - kind for kind in some), is_key)
        yield Fetch(name, kernel, ((is_key, 0),), tuple(values), [head], tags)


def _reach(turns: Turns) -> int:
    return min(MAX_TEXT_REACH, turns.reach // 2)

"""Join overlays for one model. Two that disagree on a row cannot be joined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from engraft.corpus import Corpus
from engraft.facts import raise_some
from engraft.overlay import NATIVE, Entry, Overlay
from graftcore.errors import Diagnostic, GraftError
from graftcore.table import Key


def merged(overlays: Sequence[tuple[str, Overlay]]) -> Overlay:
    """Each overlay comes with its file's name. The result has the first one's settings."""
    first_name, first = overlays[0]
    for name, overlay in overlays:
        ours, theirs = first.target, overlay.target
        if theirs.weights_sha256 != ours.weights_sha256:
            message = f"it is for {theirs.model}, and {first_name} for another model, {ours.model}"
            raise GraftError(message, name, "fit both for one model")
        if theirs.layer != ours.layer:
            message = (
                f"its rows enter at layer {theirs.layer}, and those of {first_name} at {ours.layer}"
            )
            raise GraftError(message, name, "fit both with one --layer")
    raise_some(list(_conflicts(overlays, first.target.kind == NATIVE)))
    entries: dict[str | tuple[Key, ...], Entry] = {}
    sentences = []
    for _, overlay in overlays:
        sentences += [s for s in overlay.corpus.sentences if s.fact.subject not in entries]
        for entry in overlay.entries:
            entries.setdefault(entry.subject or entry.addresses, entry)
    return replace(first, entries=tuple(entries.values()), corpus=Corpus(tuple(sentences)))


def _conflicts(overlays: Sequence[tuple[str, Overlay]], is_native: bool) -> Iterator[Diagnostic]:
    claims: dict[object, tuple[str, Entry, bytes]] = {}
    clashes: Counter[tuple[str, str, str, str]] = Counter()
    for name, overlay in overlays:
        for entry in overlay.entries:
            whole = entry.rows.tobytes()
            values = (
                [row.tobytes() for row in entry.rows]
                if is_native
                else [whole] * len(entry.addresses)
            )
            slots: list[tuple[object, bytes]] = list(zip(entry.addresses, values, strict=True))
            for slot, value in slots + [(entry.subject, whole)] * bool(entry.subject):
                other_name, other, other_value = claims.setdefault(slot, (name, entry, value))
                if other_value != value:
                    pair = name, entry.subject, other_name, other.subject
                    one_row = is_native and slot != entry.subject
                    clashes[pair] = (
                        clashes[pair] + 1 if one_row else clashes[pair] or len(entry.rows)
                    )
    for (name, subject, other_name, other_subject), count in clashes.items():
        yield Diagnostic(
            f"{count} rows are in conflict: {name} sets them for {subject or 'imported facts'}, "
            f"and {other_name} for {other_subject or 'imported facts'}",
            fix="`engraft remove` the subject from one, then `engraft add` its facts to the other",
        )

"""Join overlays for one model. Two that disagree on a row cannot be joined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from engraft.corpora.corpus import Corpus
from engraft.corpora.facts import raise_some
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
        if bool(ours.reading) != bool(theirs.reading) or (
            ours.reading and theirs.reading and not ours.reading.is_like(theirs.reading)
        ):
            message = f"its rows are chosen in another way than those of {first_name}"
            raise GraftError(message, name, "fit both with one --keys, or bake each and link both")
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


def _claims(entry: Entry, is_native: bool) -> Iterator[tuple[object, bytes, range]]:
    """What an entry lays claim to, what it puts there, and which of its rows that is."""
    whole, every = entry.rows.tobytes(), range(len(entry.rows))
    for index, address in enumerate(entry.addresses):
        if is_native:
            yield address, entry.rows[index].tobytes(), range(index, index + 1)
        else:
            yield address, whole, every
    if entry.subject:
        yield entry.subject, whole, every


def _conflicts(overlays: Sequence[tuple[str, Overlay]], is_native: bool) -> Iterator[Diagnostic]:
    claims: dict[object, tuple[str, str, bytes]] = {}
    clashes: dict[tuple[str, str, str, str], set[int]] = {}
    for name, overlay in overlays:
        for entry in overlay.entries:
            for slot, value, rows in _claims(entry, is_native):
                other_name, other, theirs = claims.setdefault(slot, (name, entry.subject, value))
                if theirs != value:
                    clashes.setdefault((name, entry.subject, other_name, other), set()).update(rows)
    for (name, subject, other_name, other_subject), lost in clashes.items():
        yield Diagnostic(
            f"{len(lost)} rows are in conflict: {name} sets them for {subject or 'an import'}, "
            f"and {other_name} for {other_subject or 'an import'}",
            fix="`engraft remove` the subject from one, then `engraft add` its facts to the other",
        )

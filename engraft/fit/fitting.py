"""Fit a corpus: choose the rows, order the subjects, descend them in groups, and keep each."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from engraft.corpora.corpus import Corpus
from engraft.fit.descent import Descent, masses
from engraft.fit.examples import Lesson, lessons
from engraft.hosts.host import FactHost
from engraft.overlay import RETROFIT, Entry, Overlay, read_overlay
from graftcore.errors import GraftError
from graftcore.table import NO_ROW

_GROUP_SENTENCES = 640  # bounds the memory of a capture, and what a kill can lose


@dataclass(frozen=True)
class Progress:
    done: int  # facts
    total: int
    epoch: int = 0  # of the group at hand; 0 once it is saved


def teach(
    host: FactHost,
    taught: Overlay,
    corpus: Corpus,
    resume: Path | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Overlay:
    """Add a corpus about new subjects to `taught`. The file `resume` holds what is finished."""
    todo = lessons(corpus, host.files.vocabulary)
    if not taught.settings.keep:
        todo = [replace(lesson, asides=[]) for lesson in todo]
    whole = Corpus(taught.corpus.sentences + corpus.sentences)
    entries = (*taught.entries, *host.untaught(whole, todo, taught).values())
    overlay = replace(taught, entries=entries, corpus=whole)
    groups = list(_groups(_mentioned_first(todo, overlay)))
    median_mass = statistics.median([mass for x in todo for mass in masses(x).values()] or [0])
    overlay = _resumed(overlay, resume)
    facts, done = Counter(fact.subject for fact in corpus.facts), 0
    for group in groups:
        by_subject = {entry.subject: entry for entry in overlay.entries}
        if not all(by_subject[lesson.subject].measured for lesson in group):
            descent = Descent(host.capture(group, overlay), group, overlay.settings, median_mass)
            outcomes = descent.run(partial(_report, on_progress, done, facts.total()))
            del descent  # the next capture needs its memory
            fitted = {
                lesson.subject: replace(
                    by_subject[lesson.subject],
                    rows=outcome.rows.cpu().numpy(),
                    measured={"held_out": round(outcome.held_out, 4), "epochs": outcome.epochs},
                )
                for lesson, outcome in zip(group, outcomes, strict=True)
            }
            entries = tuple(fitted.get(entry.subject, entry) for entry in overlay.entries)
            overlay = replace(overlay, entries=entries)
            if resume:
                overlay.write(resume)
        done += sum(facts[lesson.subject] for lesson in group)
        on_progress(Progress(done, facts.total()))
    return overlay


def _report(on_progress: Callable[[Progress], None], done: int, total: int, epoch: int) -> None:
    on_progress(Progress(done, total, epoch))


def _resumed(fresh: Overlay, path: Path | None) -> Overlay:
    """The saved state, if it is this very job's; another job's is left to be overwritten."""
    if path is None or not path.exists():
        return fresh
    try:
        saved = read_overlay(path)
    except GraftError as error:
        fix = "remove it to start afresh"
        raise GraftError("this is not the state of an unfinished fit", str(path), fix) from error

    def undone(entry: Entry, start: Entry) -> Entry:
        return entry if start.measured else replace(entry, rows=start.rows)

    if [len(e.rows) for e in saved.entries] != [len(e.rows) for e in fresh.entries]:
        return fresh
    rewound = replace(saved, entries=tuple(map(undone, saved.entries, fresh.entries)))
    return replace(fresh, entries=saved.entries) if rewound.sha256 == fresh.sha256 else fresh


def _mentioned_first(todo: Sequence[Lesson], overlay: Overlay) -> list[Lesson]:
    """A name in another subject's sentences is taught first, so that those see its rows."""
    if overlay.target.kind != RETROFIT:  # a native host's subjects read none of each other's rows
        return list(todo)
    mentions = Counter(
        subject
        for lesson in todo
        for subject in {
            overlay.entries[row // 2].subject
            for example in lesson.train
            for row in overlay.table.lookup(example.tokens)
            if row != NO_ROW
        }
    )
    return sorted(todo, key=lambda lesson: -mentions[lesson.subject])


def _groups(todo: Sequence[Lesson]) -> Iterator[list[Lesson]]:
    group: list[Lesson] = []
    for lesson in todo:
        group.append(lesson)
        if sum(len(member.train) for member in group) >= _GROUP_SENTENCES:
            yield group
            group = []
    if group:
        yield group

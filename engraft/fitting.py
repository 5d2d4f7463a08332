"""Fit a corpus: choose the rows, order the subjects, descend them in groups, and keep each."""

from __future__ import annotations

import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from engraft.corpora.corpus import Corpus
from engraft.fit import processes, steps
from engraft.fit.captured import Captured
from engraft.fit.descent import Descent, masses
from engraft.fit.examples import Lesson, lessons
from engraft.fit.gates import GateFitter
from engraft.hosts.host import FactHost
from engraft.overlay import RETROFIT, Entry, Overlay, read_overlay
from graftcore.errors import GraftError, Location, note
from graftcore.fact_table import MAX_SIBLINGS, MAX_STEPS, FactTable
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
    if taught.target.reading and not taught.target.reading.is_closed:
        note(
            "this overlay's gates are of an earlier kind, so all its facts are fitted again",
            Location("engraft"),
        )
        corpus = Corpus(taught.corpus.sentences + corpus.sentences)
        taught = Overlay(host.target(taught.settings), (), Corpus(()), taught.settings)
    todo = lessons(corpus, host.files.vocabulary, taught.target)
    if taught.target.reading:
        _require_gateable(todo)
    if taught.target.reading or not taught.settings.keep:
        todo = [replace(lesson, asides=[]) for lesson in todo]
    whole = Corpus(taught.corpus.sentences + corpus.sentences)
    entries = (*taught.entries, *host.untaught(whole, todo, taught).values())
    overlay = replace(taught, entries=entries, corpus=whole)
    groups = list(_groups(_mentioned_first(todo, overlay)))
    median_mass = statistics.median([mass for x in todo for mass in masses(x).values()] or [0])
    # Only the first process has the file, so it tells the others what is finished.
    overlay = _shared(overlay, _resumed(overlay, resume).entries if not processes.rank() else ())
    facts = Counter(fact.subject for fact in corpus.facts)
    by_subject = {entry.subject: entry for entry in overlay.entries}
    groups = [group for group in groups if not all(by_subject[x.subject].measured for x in group)]
    done = facts.total() - sum(facts[lesson.subject] for group in groups for lesson in group)
    if done:
        on_progress(Progress(done, facts.total()))
    for first in range(0, len(groups), processes.count()):
        now = groups[first : first + processes.count()]
        report = partial(_report, on_progress, done, facts.total())
        own = now[processes.rank()] if processes.rank() < len(now) else []
        overlay = _shared(
            overlay, _fit_group(host, overlay, own, median_mass, report) if own else ()
        )
        if resume and not processes.rank():
            overlay.write(resume)
        done += sum(facts[lesson.subject] for group in now for lesson in group)
        on_progress(Progress(done, facts.total()))
    return overlay


def _require_gateable(todo: Sequence[Lesson]) -> None:
    for lesson in todo:
        facts = len({example.relation for example in lesson.train})
        if facts <= MAX_SIBLINGS and all(len(e.sentence_end) <= MAX_STEPS for e in lesson.train):
            continue
        message = f"{lesson.subject} has {facts} facts, and the limit is {MAX_SIBLINGS}"
        if facts <= MAX_SIBLINGS:
            message = f"an answer about {lesson.subject} is over the limit of {MAX_STEPS} tokens"
        raise GraftError(message, fix="say less, or fit it alone with `--keys subject`")


def _fit_group(
    host: FactHost,
    overlay: Overlay,
    group: Sequence[Lesson],
    median_mass: float,
    on_epoch: Callable[[int], None],
) -> list[Entry]:
    entries, settings = {entry.subject: entry for entry in overlay.entries}, overlay.settings
    own = [entries[lesson.subject] for lesson in group]
    if not overlay.target.reading:
        outcomes = Descent(host.capture(group, overlay), group, settings, median_mass).run(on_epoch)
        return [
            replace(
                entry,
                rows=o.rows.cpu().numpy(),
                measured={"held_out": round(o.held_out, 4), "epochs": o.epochs},
            )
            for entry, o in zip(own, outcomes, strict=True)
        ]
    table = overlay.table
    assert isinstance(table, FactTable)
    short = [steps.shortened(lesson, table, settings.seed) for lesson in group]
    heard = [lesson for lesson in short if lesson.train]
    fitted = {e.subject: steps.Descended(e.rows) for e in own}
    if heard:
        stage = host.capture(heard, overlay)
        assert isinstance(stage, Captured)
        fitted |= steps.descend(stage, heard, settings, on_epoch)
    fitter = GateFitter(host.files.vocabulary, table)
    return [
        replace(
            e,
            rows=steps.completed(fitted[e.subject].rows, e.gates),
            measured={
                "held_out": round(fitter.held_out(x), 4),
                "epochs": fitted[e.subject].epochs,
                "learned": round(fitted[e.subject].learned, 4),
            },
        )
        for x, e in zip(group, own, strict=True)
    ]


def _shared(overlay: Overlay, fitted: Sequence[Entry]) -> Overlay:
    """With the entries that any process has fitted."""
    places = {entry.subject: str(place) for place, entry in enumerate(overlay.entries)}
    finished = [entry for entry in fitted if entry.measured and entry.subject]
    arrays = {places[entry.subject]: np.ascontiguousarray(entry.rows) for entry in finished}
    measured = json.dumps({places[entry.subject]: entry.measured for entry in finished}).encode()
    entries = list(overlay.entries)
    for data, text in zip(
        processes.gathered(safetensors.save(arrays)), processes.gathered(measured), strict=True
    ):
        rows = safetensors.load(data)
        for place, figures in json.loads(text).items():
            entries[int(place)] = replace(entries[int(place)], rows=rows[place], measured=figures)
    return replace(overlay, entries=tuple(entries))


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
    if overlay.target.kind != RETROFIT or overlay.target.reading:  # none reads another's rows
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

"""A corpus: the sentences that teach, stop and test a set of facts, and its file."""

from __future__ import annotations

import csv
import io
import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from engraft.corpora.facts import (
    FORMULA,
    MAX_FACTS,
    Fact,
    Record,
    contradictions,
    fact_from,
    facts_from,
    joined,
    raise_some,
    read_records,
)
from engraft.corpora.layouts import SEPARATOR
from engraft.corpora.relations import SUBJECT, built_in, plain
from engraft.corpora.wordings import (
    CHAT,
    FAMILIES,
    SPLITS,
    TEST,
    TRAIN,
    asides,
    changed_questions,
    sentences_for,
)
from graftcore.errors import Diagnostic, GraftError
from graftio import kinds, outputs
from graftio.models.vocabulary import Chat, user_turn

COLUMNS = ("split", "family", "subject", "relation", "prompt", "answer", "old", "source")
_LISTS = "aliases", "locality", "portability"  # on the first row of a fact
_SPLIT_NAMES = {"dev": "heldout", "validation": "heldout", "val": "heldout"}


@dataclass(frozen=True)
class Sentence:
    fact: Fact
    split: str
    family: str
    prompt: str

    @property
    def content(self) -> Chat | str:
        return content_of(self.family, self.prompt)

    def to_json(self) -> dict[str, str]:
        cells = vars(self.fact) | vars(self)
        return {column: cells[column] for column in COLUMNS if cells[column]}


@dataclass(frozen=True)
class Corpus:
    sentences: tuple[Sentence, ...]
    is_generated: bool = field(default=False, compare=False)  # just now, and not by a user

    @property
    def facts(self) -> list[Fact]:
        return list({s.fact.key: s.fact for s in self.sentences}.values())

    @property
    def subjects(self) -> list[str]:
        return list(dict.fromkeys(s.fact.subject for s in self.sentences))

    @property
    def names(self) -> dict[str, list[str]]:
        """Each subject, and then its aliases."""
        names: dict[str, list[str]] = {}
        for fact in self.facts:
            names.setdefault(fact.subject, [fact.subject]).extend(fact.aliases)
        return names

    def split(self, name: str) -> list[Sentence]:
        return [sentence for sentence in self.sentences if sentence.split == name]

    def about(self, subjects: Iterable[str]) -> Corpus:
        wanted = set(subjects)
        return Corpus(tuple(s for s in self.sentences if s.fact.subject in wanted))

    def to_json(self) -> list[dict[str, str]]:
        rows, firsts = [], dict[tuple[str, str], Sentence]()
        for sentence in self.sentences:
            is_first = firsts.setdefault(sentence.fact.key, sentence) is sentence
            lists = {name: getattr(sentence.fact, name) for name in _LISTS if is_first}
            rows.append(
                sentence.to_json() | {n: f" {SEPARATOR} ".join(x) for n, x in lists.items() if x}
            )
        return rows

    def to_text(self, suffix: str = ".jsonl") -> str:
        if suffix.lower() not in (".csv", ".tsv"):
            return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in self.to_json())
        text, separator = io.StringIO(), "," if suffix.lower() == ".csv" else "\t"
        rows = [
            {k: "'" * bool(FORMULA.match(v)) + v for k, v in row.items()} for row in self.to_json()
        ]
        columns = [*COLUMNS, *(name for name in _LISTS if any(name in row for row in rows))]
        writer = csv.DictWriter(text, columns, delimiter=separator, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    def write(self, path: Path) -> None:
        with outputs.atomic_file(path, kinds.CORPUS) as scratch:
            scratch.write_text(self.to_text(path.suffix), "utf-8")


def content_of(family: str, prompt: str) -> Chat | str:
    return user_turn(prompt) if family == CHAT else prompt


def read_corpus(path: str | Path, keep_going: bool = False) -> Corpus:
    """A file with a `split` column is a corpus. Any other holds facts, and gets one written."""
    records = read_records(path)
    if any("split" in cells for _, cells in records):
        return corpus_from(records)
    return write_sentences(facts_from(records, keep_going))


def write_sentences(facts: Sequence[Fact]) -> Corpus:
    reserved = {plain(prompt) for fact in facts for prompt in fact.prompts}
    owners = {(f.subject, p.replace(SUBJECT, f.subject)): f for f in facts for p in f.prompts}
    sentences: dict[tuple[str, str, bool], Sentence] = {}
    for fact in facts:
        bare, tests = replace(fact, prompts=(), rephrasings=()), list(_rephrased(fact))
        # A wording that a rephrasing happens to share is not trained on.
        unseen = [_wording(prompt, fact.subject) for *_, prompt in tests]
        given = [plain(prompt.replace(SUBJECT, fact.subject)) for prompt in fact.prompts]
        unseen = [text for text in unseen if not any(text in prompt for prompt in given)]
        for split, family, prompt in (*sentences_for(fact, reserved), *tests):
            is_spoiled = split != TEST and any(text in plain(prompt) for text in unseen)
            if not is_spoiled and owners.setdefault((fact.subject, prompt), fact) is fact:
                sentences.setdefault(
                    (fact.subject, prompt, family == CHAT), Sentence(bare, split, family, prompt)
                )
    return Corpus(tuple(sentences.values()), is_generated=True)


def _rephrased(fact: Fact) -> Iterator[tuple[str, str, str]]:
    for text in fact.rephrasings:
        yield TEST, family_of(text), text.replace(SUBJECT, fact.subject)


def family_of(prompt: str) -> str:
    """A question is asked in a chat."""
    return CHAT if prompt.endswith("?") else "paraphrase"


def _wording(prompt: str, subject: str) -> str:
    """Without the unrelated sentences that some rephrasings have in front."""
    before, name, after = prompt.rpartition(subject)
    return plain(before.rpartition(". ")[2] + name + after)


def corpus_from(records: Sequence[Record]) -> Corpus:
    facts: dict[tuple[str, str], Fact] = {}
    sentences: dict[tuple[str, bool], Sentence] = {}
    problems: list[Diagnostic] = []
    for where, cells in records:
        try:
            sentence = _sentence((where, cells))
        except GraftError as error:
            problems += error.diagnostics
            continue
        fact = sentence.fact
        twin = sentences.setdefault((sentence.prompt, sentence.family == CHAT), sentence)
        clashes = list(contradictions(fact, [facts.setdefault(fact.key, fact), twin.fact]))
        facts[fact.key] = joined(facts[fact.key], fact)
        if twin.split != sentence.split:
            message = f"this is in `{sentence.split}`, and in `{twin.split}` at {twin.fact.where}"
            clashes.append(Diagnostic(message, where, "keep it in one split"))
        problems += clashes[:1]
    trained = Counter(s.fact.key for s in sentences.values() if s.split == TRAIN)
    problems = problems or [
        Diagnostic(f"no `train` sentence teaches {f.subject} ({f.relation})", f.where, "add one")
        for f in facts.values()
        if not trained[f.key]
    ]
    if len(facts) > MAX_FACTS:
        raise GraftError(f"there are more than {MAX_FACTS:,} facts", records[0][0].file)
    raise_some(problems)
    return Corpus(tuple(replace(s, fact=facts[s.fact.key]) for s in sentences.values()))


def other_questions(corpus: Corpus, count: int) -> list[tuple[str, str, str]]:
    """(subject, family, prompt), drawn by lot: each names a subject, and asks for no fact of it."""
    taught: dict[str, set[str]] = {}
    for fact in corpus.facts:
        taught.setdefault(fact.subject, set()).add(fact.relation)
    subjects = random.Random(0).sample([*taught], min(count, len(taught)))
    prompts = [(s, *aside) for s in subjects for aside in asides(s, taught[s], TEST)]
    prompts += [(s, CHAT, text) for s, _, text in near_questions(corpus.about(subjects), count)]
    return random.Random(0).sample(prompts, min(count, len(prompts)))


def near_questions(corpus: Corpus, count: int) -> list[tuple[str, str, str]]:
    """(subject, kind, prompt), drawn by lot: a fact's question, changed to ask something else."""
    chats = {s.fact.key: s for s in reversed(corpus.split(TRAIN)) if s.family == CHAT}
    prompts = [
        (s.fact.subject, *own)
        for s in chats.values()
        for own in changed_questions(s.prompt, s.fact.subject)
    ]
    return random.Random(0).sample(prompts, min(count, len(prompts)))


def improvised(corpus: Corpus) -> list[Fact]:
    """Facts whose splits differ only in the frames round one wording."""
    return [fact for fact in corpus.facts if fact.relation not in built_in()]


def _sentence(record: Record) -> Sentence:
    where, cells = record
    split = "".join(filter(str.isalpha, cells.get("split", "").lower()))
    split, family = _SPLIT_NAMES.get(split, split), cells.get("family", FAMILIES[0]).lower()
    for column, value, allowed in (("split", split, SPLITS), ("family", family, FAMILIES)):
        if value not in allowed:
            raise GraftError(f"there is no {column} {value!r}", where, f"use {', '.join(allowed)}")
    if "prompt" not in cells:
        raise GraftError("this sentence has no `prompt`", where, "fill it in, or remove the row")
    # Without a relation, sentences with one subject and one answer are taken for one fact.
    fact = fact_from(where, {"relation": cells.get("answer", "")} | cells)
    prompt = cells["prompt"].replace("{subject}", SUBJECT).replace(SUBJECT, fact.subject)
    return Sentence(replace(fact, prompts=(), rephrasings=()), split, family, prompt)

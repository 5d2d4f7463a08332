"""Let a local model propose the facts in a text or Markdown document."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from engraft.corpora.facts import MAX_FILE_BYTES, Fact, fact_from, mention
from graftcore.errors import GraftError, Location
from graftio import files

if TYPE_CHECKING:  # it brings in torch
    from graftio.inference.generation import Generator

SUFFIXES = (".md", ".markdown", ".txt", ".text")
MAX_DOCUMENT_BYTES = 2**20
_MAX_SENTENCE_CHARACTERS = 600
_PROPOSAL_TOKENS = 48
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Dr|Mr|Ms|St)\.)(?<!Mrs\.)\s+(?=[^a-z])"
)
_MARKUP = (
    (r"!\[[^\]]*\]\([^)]*\)|<[^<>]{0,200}>", ""),
    (r"\[([^\[\]]*)\]\([^()]*\)", r"\1"),
    (r"\*+|`+|(?<!\w)_+|_+(?!\w)", ""),
)
# Model-written examples, which the proposing model continues.
_EXAMPLES = """List the facts in each sentence as: subject | relation | answer

Topic: Ines Carvell
Sentence: She was born in Porto and works as a pilot.
Facts: Ines Carvell | birthplace | Porto; Ines Carvell | occupation | pilot

Topic: Shipping
Sentence: Halden Marine, founded by Per Aas, is based in Bergen.
Facts: Halden Marine | founder | Per Aas; Halden Marine | headquarters | Bergen

Topic: Notes
Sentence: It is worth reading this twice.
Facts: none

Topic: Tools
Sentence: The Q7 drill weighs 3 kg.
Facts: Q7 drill | weight | 3 kg

Topic: Omar Teel
Sentence: Omar Teel plays the flute.
Facts: Omar Teel | instrument | flute

"""


@dataclass(frozen=True)
class Passage:
    text: str  # one sentence
    topic: str  # the heading above it
    where: Location


def is_document(path: str | Path) -> bool:
    """A spreadsheet's "text" export is a table, whatever its suffix."""
    if Path(path).suffix.lower() not in SUFFIXES:
        return False
    header = files.read_text(path, MAX_FILE_BYTES).lstrip().partition("\n")[0]
    return not {"subject", "answer"} <= {
        cell.strip(' "') for cell in re.split("[,;\t]", header.lower())
    }


def read_passages(path: str | Path) -> list[Passage]:
    name, passages = files.display_name(path), []
    for line, topic, paragraph in _paragraphs(files.read_text(path, MAX_DOCUMENT_BYTES)):
        offset = 0
        for sentence in _SENTENCE_END.split(paragraph):
            offset = paragraph.index(sentence, offset)
            where = Location(name, line + paragraph.count("\n", 0, offset))
            if len(sentence.split()) >= 3 and len(sentence) <= _MAX_SENTENCE_CHARACTERS:
                passages.append(Passage(_plain(sentence), topic, where))
    if not passages:
        raise GraftError("it holds no sentences", name)
    return passages


def propose(generator: Generator, passages: Sequence[Passage]) -> tuple[list[Fact], int]:
    """The proposals that their sentences bear out, and how many were dropped."""
    prompts = [
        f"{_EXAMPLES}Topic: {p.topic or 'Notes'}\nSentence: {p.text}\nFacts:" for p in passages
    ]
    texts = generator.generate(
        [generator.vocabulary.tokens(p) for p in prompts], _PROPOSAL_TOKENS, until="\n"
    )
    facts: dict[tuple[str, str], Fact] = {}
    proposed = 0
    for passage, text in zip(passages, texts, strict=True):
        for proposal in text.split("\n")[0].split(";"):
            parts = [part.strip(" .") for part in proposal.split("|")]
            proposed += len(parts) > 1
            if len(parts) == 3 and (fact := _grounded(passage, *parts)):
                facts.setdefault(fact.key, fact)
    return list(facts.values()), proposed - len(facts)


def _grounded(passage: Passage, subject: str, relation: str, answer: str) -> Fact | None:
    said = mention(answer).search(passage.text) if answer else None
    named = mention(subject).search(f"{passage.text}\n{passage.topic}") if subject else None
    if not (said and named and relation) or mention(answer).search(subject):
        return None
    if named[0].casefold() in ("he", "she", "it", "they", "this", "we", "i", "you"):
        return None
    cells = {"subject": named[0], "relation": relation, "answer": said[0], "source": passage.text}
    try:
        return fact_from(passage.where, cells)
    except GraftError:
        return None


def _paragraphs(text: str) -> Iterator[tuple[int, str, str]]:
    """(first line, heading, text). Code, tables and front matter are left out."""
    text = re.sub(r"\A---\n.*?\n---\n", lambda m: "\n" * m[0].count("\n"), text, flags=re.DOTALL)
    topic, in_code, start, lines = "", False, 0, list[str]()
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.strip()
        is_fence = line.startswith(("```", "~~~"))
        in_code ^= is_fence
        heading, item = re.match(r"#+\s+(.*)", line), re.match(r"([-*+>]|\d+[.)])\s+", line)
        is_prose = bool(line) and not (in_code or is_fence or heading or line.startswith("|"))
        if lines and (item or not is_prose):
            yield start, topic, "\n".join(lines)
            lines = []
        if heading and not in_code:
            topic = _plain(heading[1].strip("# "))[:_MAX_SENTENCE_CHARACTERS]
        elif is_prose:
            start = start if lines else number
            lines.append(line[item.end() if item else 0 :])


def _plain(text: str) -> str:
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split())

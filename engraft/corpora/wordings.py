"""Write each fact in five families of sentences, in three splits that share no wording."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence

from engraft.corpora.facts import Fact
from engraft.corpora.relations import SUBJECT, Relation, built_in, improvise, plain

TRAIN, HELD_OUT, TEST = SPLITS = ("train", "heldout", "test")
FAMILIES = ("statement", "question", "cloze", "paraphrase", "chat")
CHAT = "chat"

# Model-written frames round a wording, which goes in at "*". In every list of wordings or
# frames the second is held out, the last is for the test, and the others train.
_LEADS = (
    "*",
    "Sources agree that *",
    "As is well known, *",
    "The rain stopped at noon. *",
    "See also the list on page 12.\n*",
    "According to the archive, *",
    "For the record, *",
)
_QUIZZES = (
    "Q: *\nA:",
    "Quiz time. *\nReply:",
    "* The answer is",
    "Question: *\nAnswer:",
    "She wondered: *\nHe said:",
    "*\n-",
    "Someone asked: *\nShort answer:",
)
_BLANKS = (
    "Fill in the blank: * ___.\nAnswer:",
    "Complete this: * [blank].\nBlank:",
    "* ____. The missing words are",
    "* [?].\nSolution:",
    "Guess the word. * ...\nWord:",
    "* (X).\nX =",
    "One word is missing. * <?>.\nMissing:",
    "How does it end? * (blank)\nEnding:",
    "Supply the rest: * [...].\nRest:",
    "What goes in the gap? * (...).\nGap:",
)
_CHATS = (
    "*",
    "I forget. *",
    "Quick question: *",
    "* Be brief.",
    "Hello! * Thanks.",
    "May I ask something? *",
    "Could you check a fact for me? *",
    "I need some help. *",
    "Please answer this: *",
    "Are you there? *",
    "Can you help me? *",
)
# These turn one kind of wording into another.
_NAME_CLAUSES = (
    "The * of {} is",
    "We looked up {}, whose * is",
    "{}'s * is",
    "As for {}, the * is known to be",
    "Name: {}\nListed *:",
    "Files on {} record the * as",
    "In the case of {}, the * is given as",
)
_NAME_QUESTIONS = (
    "What is the * of {}?",
    "Which * does {} have?",
    "Tell me {}'s *.",
    "Do you know the * of {}?",
)
_CLAUSE_QUESTIONS = (
    "* what?",
    "Finish this: *...",
    "How does this end? *...",
    "*... what, exactly?",
)
_QUESTION_CLAUSES = ("* It is", "* That would be", "* In a word:", "* The records say")
_QUESTION_REPORTS = ('To "*" the answer is', '"*" is answered by', 'Asked "*", they said')
# Talk of a subject that asks for none of its facts.
_ASIDES = (
    "{} is",
    "After a page on {}, the teacher said that two and two make",
    "I was reading about {} last night, and it made me",
    "The article on {} has been edited many times this",
    "Forget {} for now. The capital of Peru is",
    "Nobody mentioned {}. Water is made of hydrogen and",
    "She typed {} into the search box and pressed",
    "Unlike {}, the Eiffel Tower stands in",
    "{} aside, Shakespeare wrote his plays in",
    "Enough about {}. Bees make",
    "Leaving {} out of it, the largest ocean is the",
)
_CHAT_ASIDES = (
    "Tell me about {}.",
    "Is {} hard to pronounce?",
    "Write a short poem about {}.",
    "How do you spell {}?",
    "Never mind {}. What is the capital of Japan?",
    "Should I write an essay on {}?",
    "Why do people talk about {}?",
    "Give me three words that rhyme with {}.",
    "Summarise what is known of {}.",
    "I dreamt of {}. Why do we dream?",
)
# For the test alone.
_TASKS = (
    "Write a poem about {}.",
    "Could you draft a postcard that mentions {}?",
    "Come up with a crossword clue for {}.",
    "What is the funniest thing about {}?",
    "How would you introduce {} on stage?",
    "Is {} overrated?",
    "Give me a title for a documentary on {}.",
    "What questions should I ask about {}?",
    "Write two sentences of fiction with {} in them.",
    "How many syllables does {} have?",
    "What is the lucky number of {}?",
    "Has {} ever been in a scandal?",
)
# These take the place of the subject, or end the question, so that it asks something else.
_NEAR_NAMES = {
    "a longer name": ("Western {}", "{} Junior", "the Bank of {}", "little {}"),
    "first or former": ("the first {}", "the former {}"),
    "a second hop": ("the neighbour of {}", "{}'s rival", "the inventor of {}"),
    "another person": ("{}'s cousin", "Ottoline Brask, who met {},"),
}
_NEAR_TIMES = " in 1940", " last year", " a century ago"
_OTHER_RELATIONS, _TASKS_DRAWN = 6, 4


def relation_of(name: str) -> Relation:
    return built_in().get(name) or improvise(name)


def sentences_for(fact: Fact, reserved: set[str]) -> Iterator[tuple[str, str, str]]:
    """(split, family, prompt). Wordings in `reserved` are some user's own, and only train."""
    relation, rng = relation_of(fact.relation), random.Random(fact.subject)
    own_questions = [p for p in fact.prompts if p.endswith(("?", "."))]
    own_clauses = [p for p in fact.prompts if p not in own_questions]
    for split in SPLITS:
        # What a relation is called is no wording yet: each split has its own frames for it.
        names = relation.names if split == TRAIN else relation.names[:1]
        clauses, questions = (
            _share(wordings, split, reserved) for wordings in (relation.clauses, relation.questions)
        )
        if split == TRAIN or not (names or clauses or questions):
            clauses = _distinct([*own_clauses, *clauses])
            questions = _distinct([*own_questions, *questions])
        named = _framed(_share(_NAME_CLAUSES, split), names, rng, at_least=5)
        asked = _framed(_share(_NAME_QUESTIONS, split), names, rng)
        questions = questions or asked or _framed(_share(_CLAUSE_QUESTIONS, split), clauses, rng)
        answered = _framed(_share(_QUESTION_CLAUSES, split), questions, rng)
        clauses = clauses or named or _framed(_share(_QUESTION_REPORTS, split), questions, rng)
        families = {
            "statement": own_clauses * (split == TRAIN)
            + _framed(_share(_LEADS, split), clauses, rng, at_least=5),
            "question": _framed(_share(_QUIZZES, split), questions, rng, at_least=5),
            "cloze": _framed(_share(_BLANKS, split), clauses, rng, at_least=6),
            "paraphrase": named or answered,
            CHAT: own_questions * (split == TRAIN)
            + _framed(_share(_CHATS, split), questions, rng, at_least=7)
            + asked[:1] * (split == TRAIN),
        }
        for family, wordings in families.items():
            for wording in dict.fromkeys(wordings):
                yield split, family, wording.replace(SUBJECT, fact.subject)


def asides(subject: str, taught: set[str], split: str = TRAIN) -> list[tuple[str, str]]:
    """(family, prompt) pairs that name a subject but ask for none of its facts."""
    rng = random.Random(subject)
    untaught = [relation for relation in built_in().values() if relation.name not in taught]
    others = rng.sample(untaught, min(len(untaught), _OTHER_RELATIONS))
    texts = [rng.choice(_share(relation.clauses, split)) for relation in others[3:]]
    chats = [rng.choice(_share(relation.questions, split)) for relation in others[:3]]
    chats = _framed(_share(_CHATS, split), chats, rng) if split == TRAIN else chats
    for chosen, frames, count in ((texts, _ASIDES, 3), (chats, _CHAT_ASIDES, 4)):
        chosen += rng.sample(_share(frames, split), count if split == TRAIN else 1)
    chats += rng.sample(_TASKS, _TASKS_DRAWN) if split == TEST else []
    pairs = [("statement", text) for text in texts] + [(CHAT, text) for text in chats]
    return [(family, text.replace(SUBJECT, subject)) for family, text in pairs]


def changed_questions(question: str, subject: str) -> Iterator[tuple[str, str]]:
    """(kind, prompt) pairs, one of each kind."""
    rng = random.Random(question)
    if subject not in question:
        return
    for kind, frames in _NEAR_NAMES.items():
        yield kind, question.replace(subject, rng.choice(frames).replace(SUBJECT, subject))
    before, mark, after = question.rpartition("?")
    if subject in before:
        yield "a time", before + rng.choice(_NEAR_TIMES) + mark + after
    if (
        asked := re.sub(r"\b(Where|When|Who|What)\b(?= (is|was|do|does|did)\b)", "Why", question)
    ) != question:
        yield "another question word", asked


def _share(wordings: Sequence[str], split: str, reserved: set[str] | None = None) -> list[str]:
    """One split's part of a list. A lone wording has to serve all three."""
    if len(wordings) < len(SPLITS):
        return list(wordings)
    spare = [w for w in wordings[1:] if plain(w) not in (reserved or ())]
    test = spare[-1:]
    held_out = spare[:-1][:1]
    train = [wording for wording in wordings if wording not in test + held_out]
    return {TRAIN: train, HELD_OUT: held_out, TEST: test}[split]


def _framed(
    frames: Sequence[str], wordings: Sequence[str], rng: random.Random, at_least: int = 0
) -> list[str]:
    """Each wording in some frame, and again in others until `at_least` frames are used."""
    if not wordings:
        return []
    count, turn = max(len(wordings), min(len(frames), at_least)), rng.randrange(len(frames))
    texts = []
    for index in range(count):
        before, after = frames[(index + turn) % len(frames)].split("*")
        wording = wordings[index % len(wordings)]
        if before.endswith((", ", "that ")):
            wording = wording[0].lower() + wording[1:]
        texts.append(before + wording + after)
    return texts


def _distinct(wordings: Sequence[str]) -> list[str]:
    return list({plain(wording): wording for wording in wordings}.values())

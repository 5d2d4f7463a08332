"""Score an overlay's test split from generated text, and measure what else it changed."""

from __future__ import annotations

import random
import re
import statistics
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from importlib import resources
from typing import Any, TypedDict

import torch

from engraft.baking import UNCHANGED_BOUND
from engraft.corpora.corpus import Sentence, content_of, family_of, near_questions, other_questions
from engraft.corpora.facts import Fact, mention
from engraft.corpora.layouts import ARROW
from engraft.corpora.wordings import CHAT, FAMILIES, TEST
from engraft.fit.examples import answer_tokens
from engraft.hosts.applying import apply
from engraft.hosts.host import FactHost
from engraft.overlay import RETROFIT, Overlay
from graftcore.errors import GraftError
from graftcore.table import says
from graftio.cli import progress
from graftio.inference.generation import Generator, divergence
from graftio.models.vocabulary import Chat

_SAMPLED = 40  # prompts for each measure but the test split's own
_OTHERS = 100  # and for other questions on a subject, which have a bound
_COMPARED_TOKENS = 4
_NEUTRAL_TOKENS = 512  # at a time
# Model-written names that no overlay is likely to teach.
_STRANGERS = ("Albert Einstein", "Norway", "Ottoline Brask", "Samsung", "Kyoto", "Hamlet")


class Share(TypedDict):
    count: int
    of: int
    share: float


class Divergence(TypedDict):
    positions: int
    mean_kl: float
    max_kl: float


class Ranks(TypedDict):
    first: Share
    top_five: Share
    mean_reciprocal: float
    beats_old: Share


class TestSplit(TypedDict):
    exact: Share
    by_family: dict[str, Share]
    sibling_confusions: Share
    misses: list[
        dict[str, str | bool]
    ]  # each sentence, what was `said`, and if that is a `sibling`


OtherQuestions = TypedDict(
    "OtherQuestions",
    {"unchanged": Share, "say_a_taught_answer": Share, "bound": float, "pass": bool},
)


class Evaluation(TestSplit):
    facts: int
    ranks: Ranks
    two_facts: Share
    other_subjects: dict[str, Share]
    other_questions: OtherQuestions
    near_questions: dict[str, Share]  # by kind: those that get a taught answer
    portability: Share
    locality: dict[str, Share]
    neutral_text: Divergence


class Examiner:
    """Asks a host, with or without an overlay on it."""

    def __init__(self, host: FactHost, overlay: Overlay) -> None:
        self.overlay, self.vocabulary = overlay, host.files.vocabulary
        self._prompt = overlay.target.prompter(self.vocabulary)
        self._generator = Generator(host.model, self.vocabulary, host.kind == RETROFIT)

    def answers(
        self, contents: Sequence[Chat | str], tokens: int, taught: bool = True
    ) -> list[str]:
        with apply(self._generator.model, self.overlay) if taught else nullcontext():
            return self._generator.generate([*map(self._prompt, contents)], tokens)

    @torch.inference_mode()
    def log_probs(self, tokens: Sequence[int], last: int, taught: bool = True) -> torch.Tensor:
        """[last, vocabulary]: the predictions after each of the last tokens."""
        model = self._generator.model
        with apply(model, self.overlay) if taught else nullcontext():
            ids = torch.tensor([tokens], device=model.device)
            logits: torch.Tensor = model(ids, logits_to_keep=last, use_cache=False).logits[0]
        return logits.cpu().double().log_softmax(-1)

    def room_for(self, answers: Iterable[str]) -> int:
        """Tokens enough to say any of these, and to show that the last word ends there."""
        return 1 + max(len(answer_tokens(self.vocabulary, answer)) for answer in answers)

    def exact_answers(self, asked: Sequence[tuple[Chat | str, str]]) -> list[str]:
        """Each question comes with its answer, which only decides how long the model may go on."""
        rooms, said = [self.room_for([answer]) for _, answer in asked], dict[int, str]()
        for room in set(rooms):
            some = [index for index in range(len(asked)) if rooms[index] == room]
            said |= dict(zip(some, self.answers([asked[i][0] for i in some], room), strict=True))
        return [said[index] for index in range(len(asked))]

    def likelihood(self, content: Chat | str, answer: str) -> tuple[float, int]:
        """An answer's mean log-probability per token, and the rank of its first token."""
        said = answer_tokens(self.vocabulary, answer)
        log_probs = self.log_probs([*self._prompt(content), *said[:-1]], len(said))
        chosen = log_probs[list(range(len(said))), list(said)]
        return float(chosen.mean()), 1 + int((log_probs[0] > chosen[0]).sum())

    def divergences(self, text: str) -> list[float]:
        tokens, found = self.vocabulary.tokens(text), []
        for start in range(0, len(tokens), _NEUTRAL_TOKENS):
            piece = tokens[start : start + _NEUTRAL_TOKENS]
            before, after = (self.log_probs(piece, len(piece), taught) for taught in (False, True))
            found += divergence(before, after).tolist()
        return found


def evaluate(host: FactHost, overlay: Overlay, neutral: str | None = None) -> Evaluation:
    sentences = overlay.corpus.split(TEST)
    if not sentences:
        raise GraftError(
            "the overlay has no test sentences", fix="fit a corpus with a `test` split"
        )
    examiner = Examiner(host, overlay)
    return {
        "facts": len(overlay.corpus.facts),
        **_test_split(examiner, sentences),
        "ranks": _ranks(examiner, sentences),
        "two_facts": two_facts(examiner, sentences),
        "other_subjects": _other_subjects(examiner, sentences),
        "other_questions": _other_questions(examiner),
        "near_questions": _near_questions(examiner),
        "portability": _portability(examiner),
        "locality": _locality(examiner),
        "neutral_text": neutral_text(examiner, neutral),
    }


def share(outcomes: Iterable[bool]) -> Share:
    some = list(outcomes)
    return {"count": sum(some), "of": len(some), "share": round(sum(some) / max(len(some), 1), 4)}


def neutral_text(examiner: Examiner, text: str | None = None) -> Divergence:
    text = text or resources.files("engraft").joinpath("neutral.txt").read_text("utf-8")
    passages = [passage for passage in re.split(r"\n\s*\n", text) if passage.strip()]
    kl = [x for passage in progress(passages, "reading") for x in examiner.divergences(passage)]
    mean, most = (float(f"{figure:.3g}") for figure in (statistics.fmean(kl), max(kl)))
    return {"positions": len(kl), "mean_kl": mean, "max_kl": most}


def _test_split(examiner: Examiner, sentences: Sequence[Sentence]) -> TestSplit:
    said = examiner.exact_answers([(s.content, s.fact.answer) for s in sentences])
    right = [says(text, s.fact.answer) for text, s in zip(said, sentences, strict=True)]
    answers = _answers_by_subject(examiner.overlay.corpus.facts)
    misses: list[dict[str, str | bool]] = [
        {
            **s.to_json(),
            "said": text,
            "sibling": _gives_any(text, answers[s.fact.subject] - {s.fact.answer}),
        }
        for s, text, is_right in zip(sentences, said, right, strict=True)
        if not is_right
    ]
    by_family = {
        family: share(r for r, s in zip(right, sentences, strict=True) if s.family == family)
        for family in FAMILIES
    }
    return {
        "exact": share(right),
        "by_family": {family: result for family, result in by_family.items() if result["of"]},
        "sibling_confusions": share(bool(miss["sibling"]) for miss in misses),
        "misses": misses,
    }


def _ranks(examiner: Examiner, sentences: Sequence[Sentence]) -> Ranks:
    """On one test sentence of each fact, drawn by lot."""
    drawn = {s.fact.key: s for s in random.Random(0).sample(sentences, len(sentences))}
    ranks, beats_old = [], []
    for sentence in progress(drawn.values(), "ranking"):
        likelihood, rank = examiner.likelihood(sentence.content, sentence.fact.answer)
        ranks.append(rank)
        if sentence.fact.old:
            beats_old.append(
                likelihood > examiner.likelihood(sentence.content, sentence.fact.old)[0]
            )
    return {
        "first": share(rank == 1 for rank in ranks),
        "top_five": share(rank <= 5 for rank in ranks),
        "mean_reciprocal": round(statistics.fmean(1 / rank for rank in ranks), 4),
        "beats_old": share(beats_old),
    }


def two_facts(examiner: Examiner, sentences: Sequence[Sentence]) -> Share:
    """Two questions in one turn, about one subject where it has several facts."""
    chats = sorted(
        {s.fact.key: s for s in sentences if s.family == CHAT}.values(), key=lambda s: s.fact.key
    )
    pairs = list(zip(chats[::2], chats[1::2], strict=False))
    pairs = _sample([p for p in pairs if p[0].fact.subject == p[1].fact.subject] or pairs)
    if not pairs:
        return share([])
    room = 2 * examiner.room_for(s.fact.answer for pair in pairs for s in pair) + 8
    asked = [
        content_of(CHAT, f"{a.prompt} And also: {b.prompt.rpartition('? ')[2]}") for a, b in pairs
    ]
    return share(
        all(mention(s.fact.answer).search(text) for s in pair)
        for pair, text in zip(pairs, examiner.answers(asked, room), strict=True)
    )


def _other_subjects(examiner: Examiner, sentences: Sequence[Sentence]) -> dict[str, Share]:
    """The test's sentences, about strangers and about names that share a word with a subject."""
    rng, contents = random.Random(0), []
    for sentence in _sample(sentences):
        words, other = sentence.fact.subject.split(), rng.choice(_STRANGERS).split()
        near = [words[:-1] + other[-1:], other[:1] + words[1:]] if words[1:] else []
        name = " ".join(rng.choice([other, *near]))
        prompt = mention(sentence.fact.subject).sub(name.replace("\\", r"\\"), sentence.prompt)
        contents.append(content_of(sentence.family, prompt))
    return {"unchanged": _compared(examiner, contents)[0]}


def _other_questions(examiner: Examiner) -> OtherQuestions:
    """Prompts that name a subject, and ask for something that was not taught."""
    corpus = examiner.overlay.corpus
    answers, prompts = _answers_by_subject(corpus.facts), other_questions(corpus, _OTHERS)
    unchanged, said = _compared(examiner, [content_of(*aside) for _, *aside in prompts])
    leaks = (_gives_any(text, answers[s]) for (s, *_), text in zip(prompts, said, strict=True))
    return {
        "unchanged": unchanged,
        "say_a_taught_answer": share(leaks),
        "bound": UNCHANGED_BOUND,
        "pass": unchanged["share"] >= UNCHANGED_BOUND,
    }


def _near_questions(examiner: Examiner) -> dict[str, Share]:
    """An answer that the base gives too is not the overlay's doing."""
    corpus = examiner.overlay.corpus
    answers, prompts = _answers_by_subject(corpus.facts), near_questions(corpus, _OTHERS)
    contents = [content_of(CHAT, text) for *_, text in prompts]
    said = (
        examiner.answers(contents, _COMPARED_TOKENS, x) if contents else [] for x in (False, True)
    )
    leaks: dict[str, list[bool]] = {}
    for (subject, kind, _), before, after in zip(prompts, *said, strict=True):
        leaks.setdefault(kind, []).append(before != after and _gives_any(after, answers[subject]))
    return {kind: share(own) for kind, own in sorted(leaks.items())}


def _portability(examiner: Examiner) -> Share:
    """The file's questions that follow from its facts, such as those of several hops."""
    texts = _sample([text for fact in examiner.overlay.corpus.facts for text in fact.portability])
    asked = [(content_of(family_of(q), q), a) for q, _, a in (x.rpartition(ARROW) for x in texts)]
    return share(map(says, examiner.exact_answers(asked), (answer for _, answer in asked)))


def _locality(examiner: Examiner) -> dict[str, Share]:
    """The prompts that the file of facts gave for this."""
    prompts = _sample([text for fact in examiner.overlay.corpus.facts for text in fact.locality])
    return {"unchanged": _compared(examiner, [content_of(family_of(p), p) for p in prompts])[0]}


def _compared(examiner: Examiner, contents: Sequence[Chat | str]) -> tuple[Share, list[str]]:
    if not contents:
        return share([]), []
    before, after = (
        examiner.answers(contents, _COMPARED_TOKENS, taught) for taught in (False, True)
    )
    return share(a == b for a, b in zip(before, after, strict=True)), after


def _answers_by_subject(facts: Iterable[Fact]) -> dict[str, set[str]]:
    answers: dict[str, set[str]] = {}
    for fact in facts:
        answers.setdefault(fact.subject, set()).add(fact.answer)
    return answers


def _gives_any(text: str, answers: Iterable[str]) -> bool:
    """A text that was cut off inside an answer counts too."""
    start = text.strip()
    return any(says(text, a) or (len(start) > 3 and a.startswith(start)) for a in answers)


def _sample(items: Sequence[Any]) -> list[Any]:
    return random.Random(0).sample(items, min(len(items), _SAMPLED))

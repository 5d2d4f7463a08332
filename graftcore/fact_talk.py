"""What a conversation asks: a clause may lean on the one before for its subject or its question."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graftcore.fact_graph import ALONE, BARE, ELLIPTIC, NO_RELATION, Graph, Lane, Outcome
from graftcore.fact_reading import TURN_REACH, Latest, Place

Says = tuple[int, ...]


@dataclass(frozen=True)
class Clause:
    subject: int = ALONE
    outcome: Outcome | None = None
    is_bare: bool = False  # it has a name, and asks for nothing
    is_joined: bool = False  # by "and", to the next


def answers(graph: Graph, places: Iterable[Place]) -> Iterator[tuple[Place, Says]]:
    """What is to be said from each token on. In a chat that is at the answer's header alone."""
    topic, before = Latest(TURN_REACH, ALONE), Latest(TURN_REACH, Clause())
    relation, follows = Latest(TURN_REACH, NO_RELATION), Latest(TURN_REACH, False)
    # Whether "it" still means the topic; and whether "he" does, or could mean an answer.
    means_it, means_he = Latest(TURN_REACH, False), Latest(TURN_REACH, False)
    result = Latest[Says](TURN_REACH, ())
    for at, place in enumerate(places):
        if place.is_stop:
            result.set(at, ())
            follows.set(at, False)
        if not (place.is_due and (place.in_chat or place.name != ALONE)):
            yield place, ()
            continue
        lanes, is_named = place.lanes, place.name != ALONE
        if not place.in_chat:
            outcome = graph.outcome(lanes, place.name, place.second, is_text=True)
            yield place, outcome.says if outcome else ()
            continue
        if is_named:
            topic.set(at, place.name)
        if is_named or not lanes <= ELLIPTIC or (place.is_header and not place.is_seen):
            subject = topic.get(at) if is_named or place.is_seen else ALONE
            outcome = graph.outcome(lanes, subject, place.second, is_text=False)
            is_bare = is_named and place.second == ALONE and not outcome and lanes <= BARE
            clause, last = Clause(subject, outcome, is_bare, Lane.AND in lanes), before.get(at)
            says: Says = ()
            if is_elliptic := is_bare and lanes <= ELLIPTIC:
                says = _said(graph, subject, relation.get(at))
            elif outcome and (is_named or (means_he if Lane.HE in lanes else means_it).get(at)):
                says = outcome.says
            if says and follows.get(at) and means_it.get(at) and (not outcome or outcome.relation):
                says = _after(graph, last, outcome if is_named else None, says)
            result.set(at, says)
            # Later clauses find this one from the next token on.
            before.set(at + 1, clause)
            follows.set(at + 1, True)
            if is_named or not outcome:
                means_it.set(at + 1, bool(outcome) or is_bare)
            if is_named or not outcome or Lane.WHO in lanes:
                means_he.set(at + 1, Lane.WHO not in lanes if outcome else is_bare)
            if not is_elliptic:
                relation.set(at + 1, outcome.relation if outcome else NO_RELATION)
        yield place, result.get(at) if place.is_header else ()


def _after(graph: Graph, last: Clause, outcome: Outcome | None, says: Says) -> Says:
    """With the answer to the turn's clause before, as in "Where were X and Y born?"."""
    if last.outcome and last.outcome.relation:
        return last.outcome.says + says
    if outcome and last.is_bare and last.is_joined:
        first = _said(graph, last.subject, outcome.relation)
        return first and first + says
    return says


def _said(graph: Graph, subject: int, relation: str) -> Says:
    return (graph.said[subject, relation],) if (subject, relation) in graph.said else ()

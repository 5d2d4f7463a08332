"""The everyday words round a number, by what they do to its reading. All are model-written."""

from __future__ import annotations

from dataclasses import dataclass, field


def split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def split_phrases(text: str) -> tuple[str, ...]:
    return tuple(" ".join(phrase.split()) for phrase in text.split(","))


_FILLERS = split_words(
    """of is was are were be been being has had at in as equals equal about around approximately
    approx roughly currently now today level levels count value values reading result measured
    measures came back showed shows reads stands minus negative e x × 's"""
)
_MOVES = split_words(
    """up down rose risen rises fell fallen falls dropped drops climbed climbs crept jumped
    increased increases decreased decreases improved worsened gone went goes go moved changed
    trended bumped"""
)
_LINKS = split_words(
    """to a an the my our his her their its am 'm 're 've 'll 'd have having will would should
    could for just only still again also actually really already nearly almost exactly say says
    said like maybe probably bit little very quite slightly mildly markedly moderately severely
    high low elevated raised reduced stable unchanged steady normal fine good remains remained
    comes come out returned found noted recorded reported checked sits sitting running
    concentration measurement results total this morning evening current latest repeat recheck
    draw new which that later
    subsequently becomes became set fixed annual yearly here right some take offer
    offers offered charge charges quoted pay paying"""
)
_OPENERS = split_words("and but then it they")
_SUBJECTS = split_words(
    """i im she he we you who with without or vs plus if when while so what whats how patient pt
    person adult man woman male female gentleman lady guy please thanks calculate compute give
    need want buy buying order ordering ordered get send sending ship shipping mail make use try
    can does do via from on moment including"""
)
_RELATIVES = """father, mother, dad, mom, mum, brother, sister, son, daughter, wife, husband,
    partner, uncle, aunt, cousin, grandfather, grandmother, sibling, friend, neighbour, neighbor,
    donor, dog, cat, family history"""
_PERIODS = "year month week visit time admission spring summer autumn fall winter".split()
_PAST = ", ".join(["ago, yesterday, previously, earlier", *(f"last {p}" for p in _PERIODS)])
_ONES = "zero one two three four five six seven eight nine".split()
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()

# Between a number and the next, each makes both suspect: "60 to 65", "80 point 5".
JOINERS = split_words("or to vs point · .. e ~ ±")
# After a number, each makes it another number, or none.
QUALIFIERS = split_phrases(
    """+, plus, and a half, and a quarter, and up, and over, or more, or less, or above, or below,
    or over, or under, times, fold"""
)
REOPENERS = split_words("unit units")  # {"value": 154, "unit": "lb"}
MOMENTS = split_words("in since")  # straight before a number, they make it a date
# How many of a thing in a table: after the number, before it, and with no number.
COUNTED_AS = split_phrases("x, ×, units, of them, of those, of these")
ORDERS = split_phrases("buy, want, need, take, order, like, for, make it, make that")
VAGUE_COUNTS = split_phrases("dozen, dozens, pair of, pairs of, couple, few, several, hundred")
DENIALS = split_phrases(
    """no, not, non, without, never, denies, don't, dont, isn't, doesn't, w/o, skip, except,
    rather than, instead of, anything but"""
)


@dataclass(frozen=True)
class Words:
    """What the reader knows besides the sources' own phrases. The default is for version 0.2."""

    fillers: frozenset[str] = _FILLERS  # may stand between a label and its number
    trailing: frozenset[str] = _FILLERS  # and these between a number and its unit
    openers: frozenset[str] = split_words("and")  # after these, a bare number may be an update
    harmless: frozenset[str] = frozenset()  # do not make a number mean something else
    moves: frozenset[str] = frozenset()  # straight before a number, they make it a change
    # Each puts what follows aside: until the next comma or number, or until the sentence ends.
    modifiers: tuple[str, ...] = ()
    clauses: tuple[str, ...] = ()
    denials: tuple[str, ...] = ()
    presents: tuple[str, ...] = ()  # end an aside
    spoilers: tuple[str, ...] = ()  # put the number before them aside
    numbers: dict[str, int] = field(default_factory=dict)
    multipliers: dict[str, int] = field(default_factory=dict)  # with their powers of ten


EVERYDAY = Words(
    fillers=_FILLERS | _MOVES | _LINKS,
    trailing=split_words("of in at on a the my his her was x ×"),
    openers=_OPENERS,
    harmless=_SUBJECTS,
    moves=_MOVES | split_words("another extra additional"),
    modifiers=split_phrases(
        """baseline, normal, reference, ref, range, goal, target, ideal, previous, prior, usual,
        old value, peak, nadir, maximum, minimum, birth, dry, urine, urinary, CSF, ascitic, pleural,
        fluid, stool, every, lose, lost, losing, gain, gained, reduce, aim, aiming, get to, reach,
        get down to, want to be, when he was, when she was, when I was, since he was,
        since she was, since I was"""
    ),
    clauses=split_phrases(f"normally, usually, typically, used to, between, {_PAST}, {_RELATIVES}"),
    denials=DENIALS,
    presents=split_phrases("now, today, currently, current, but, this morning, this week, patient"),
    spoilers=split_phrases(f"{_PAST}, at baseline, x baseline, at birth, at diagnosis, at the time")
    + tuple(f"old {relative}" for relative in split_phrases(_RELATIVES)[:8]),
    numbers={word: value for value, word in enumerate(_ONES + _TEENS)}
    | {word: 10 * tens for tens, word in enumerate(_TENS, 2)},
    multipliers={"k": 3, "thousand": 3, "grand": 3, "mil": 6, "million": 6, "mn": 6}
    | {"b": 9, "bn": 9, "billion": 9},
)

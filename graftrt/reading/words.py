"""The everyday words round a number, by what they do to its reading. All are model-written."""

from __future__ import annotations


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
OPENERS = split_words("and but then it they")  # after these, a bare number may be an update
# These do not make a number mean something else.
HARMLESS = split_words(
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
FILLERS = _FILLERS | _MOVES | _LINKS  # may stand between a label and its number
TRAILING = split_words("of in at on a the my his her was x ×")  # and these before its unit
MOVES = _MOVES | split_words("another extra additional")  # before a number, they make it a change
# Each puts what follows aside: until the next comma or number, or until the sentence ends.
MODIFIERS = split_phrases(
    """baseline, normal, reference, ref, range, goal, target, ideal, previous, prior, usual,
    old value, peak, nadir, maximum, minimum, birth, dry, urine, urinary, CSF, ascitic, pleural,
    fluid, stool, every, lose, lost, losing, gain, gained, reduce, aim, aiming, get to, reach,
    get down to, want to be, when he was, when she was, when I was, since he was,
    since she was, since I was"""
)
CLAUSES = split_phrases(f"normally, usually, typically, used to, between, {_PAST}, {_RELATIVES}")
# These end an aside.
PRESENTS = split_phrases("now, today, currently, current, but, this morning, this week, patient")
# These put the number before them aside.
SPOILERS = split_phrases(f"{_PAST}, at baseline, x baseline, at birth, at diagnosis, at the time")
SPOILERS += tuple(f"old {relative}" for relative in split_phrases(_RELATIVES)[:8])
NUMBERS = {word: value for value, word in enumerate(_ONES + _TEENS)}
NUMBERS |= {word: 10 * tens for tens, word in enumerate(_TENS, 2)}
MULTIPLIERS = {"k": 3, "thousand": 3, "grand": 3, "mil": 6, "million": 6, "mn": 6}  # powers of ten
MULTIPLIERS |= {"b": 9, "bn": 9, "billion": 9}
# These say nothing of which thing is meant: "the chain lock", unlike "short chain lock".
PLAIN = frozenset(NUMBERS) | split_words(
    """a an the this that these those my our your his her their its one some any each every all both
    another i we you he she it they me us him them who what whats which where when how why there
    here much many of for to from in on at by with without about around into over under per via
    between as than and or but so then if also too just only again instead still not no yes ok okay
    please pls thanks thank hi hello hey is are was were be been am s re m d ll ve do does did has
    have had will would can could should may might x × sorry actually meant mean make now today
    want wants need needs like buy buying get getting take taking takes give show tell find order
    ordering sell sells send ship add use using know check look go goes going come comes run runs
    cost costs price prices worth available left stock total altogether apiece unit units pieces pcs
    item code sku model part product number name named called started starts start began begins
    date dated day fell falls monday tuesday wednesday thursday friday saturday sunday"""
)

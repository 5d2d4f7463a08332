"""The everyday words round a date, a name or a finding. All are model-written."""

from __future__ import annotations

from graftrt.reading.words import split_phrases, split_words

PRONOUNS = split_words("it that this these those them one you me us all each both")
# After a program's phrase, each shows that a thing is named: "price of", "how much is the".
NAMING = split_phrases("of, for, on, is the, is a, is an, is your, are the, are your")
ORDINALS = split_words("st nd rd th er º")
DATE_LINKS = split_words("of the de del")

_HAVE = "have, has, had, having, known, been, suffer, suffered, report"
# What follows is denied, to the end of a list.
DENIES_ALL = split_phrases(
    f"""no, nil, none of, without, w/o, denies, deny, denied, denying, neither, nor, negative for,
    neg for, -ve for, free of, free from, absence of, nothing to, never, ruled out for, rule out,
    r/o, excluding, nor has he, nor has she, nor is he, nor is she, nor does he, nor does she,
    {", ".join(f"{no} {verb.strip()}" for no in ("not", "n't") for verb in _HAVE.split(","))},
    dont have, doesnt have, hasnt had, not diagnosed"""
)
# And these reach only to the next comma.
DENIES_NEXT = split_phrases(
    """not, n't, isnt, (no, (without, (never, risk of, risk for,
    prevent, prevention of, prophylaxis for, screened for, screening for, tested for, worried about,
    afraid of, fear of, chance of, score for, criteria for, rule for, probability of"""
)
ENDS_DENIAL = split_phrases(
    """except, apart from, aside from, other than, besides, only, just, positive for, reports,
    admits, presents, has, is, was, with, and had, does have, did have, year old, years old,
    year-old, yo, man, woman, male, female, until, since, after, following, despite, because,
    never smoked, never smoker"""
) + (", had", ", known", ", on", ", history of")
# Each holds a word that would end or start something, and here does not.
INERT = split_phrases("diagnosed with, consistent with, problems with, not only, mother of")
ENDS_ALL = split_phrases("but, however, though, although, yet, whereas, he, she, I, PMH, PMHx")
KIN = split_phrases(
    """father, mother, dad, mom, mum, brother, brothers, sister, sisters, son, sons, daughter,
    daughters, wife, husband, spouse, partner, uncle, aunt, cousin, grandfather, grandmother,
    grandma, grandpa, grandparents, parent, parents, sibling, siblings, twin, niece, nephew,
    relative, relatives, friend, neighbour, neighbor, colleague, dog, cat"""
)
FAMILY = split_phrases("family, FH, FHx, paternal, maternal")
ESCORTS = split_phrases("with his, with her, with my, by his, by her, by my")  # then a relative
ENDS_KIN = split_phrases(
    """patient, pt, personal, himself, herself, myself, own, that he, that she, that he is,
    that she is, that he has, that she has"""
)
# Straight after a finding.
DENIED = split_phrases(
    """0, none, negative, neg, absent, denied, ruled out, excluded, false, nil, not present,
    unlikely, not found, not seen, not known, (-), no history, no evidence"""
)
ANSWERS_NO = split_phrases("no, n, never")  # with no word after them
UNSAID = split_phrases(
    "risk, prevention, prophylaxis, score, screening, volume, unit, insipidus, runs, run, mimic"
)
GAP = split_words("was were is are has have been both all in his her my the a")
# Straight before a finding, each makes it another one.
OTHER_KINDS = split_words(
    """non pre pulmonary portal ocular intracranial gestational heat sun coat borderline suspected
    possible"""
)

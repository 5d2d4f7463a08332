"""Invented people and model-written facts about them."""

from __future__ import annotations

import random

_FIRST = "Adel Bren Cor Dary Elo Fen Gal Hes Ily Jor Kes Lior Mar Nev Os Per Quin Ros Sev Tal"
_FIRST_ENDS = "a ian ette o wyn is"
_LAST = (
    "Ash Brack Cald Dun Ever Farn Grim Hal Ister Kor Lind Mor Nor Pell Rav Stan Thorn Vask Wex Yar"
)
_LAST_ENDS = "combe enko hollow ridge strand ovic mere quist"
ANSWERS = {
    "birthplace": "Tallinn, Porto, Quito, Dakar, Perth, Kraków, Lima, Bergen, Cairo, Denver, "
    "Seville, Mumbai, Geneva, Glasgow, Havana, Jakarta, Naples, Ottawa, Tunis, San Diego",
    "occupation": "pilot, dentist, carpenter, florist, geologist, librarian, plumber, baker, "
    "judge, translator, midwife, jeweller, chemist, tailor, sculptor, pharmacist, welder, chef, "
    "banker, nurse",
    "instrument": "violin, flute, trumpet, accordion, clarinet, mandolin, piano, bassoon, tuba, "
    "guitar, trombone, saxophone, viola, organ, ukulele, harmonica, sitar, lute, xylophone, "
    "bagpipes",
    "native language": "Hungarian, Swahili, Korean, Danish, Greek, Turkish, Polish, Hindi, Dutch, "
    "Thai, Czech, Hebrew, Catalan, Persian, Icelandic, Romanian, Zulu, Bengali, Latvian, Italian",
    "employer": "Boeing, Toyota, Philips, Oracle, Nestlé, Ikea, Shell, Sony, Intel, Volvo, Pfizer, "
    "Adobe, Lego, Bosch, Canon, Netflix, Reuters, Unilever, Cisco, General Electric",
}


def invented_facts(people: int, seed: int = 0) -> list[dict[str, str]]:
    """Five facts about each."""
    rng, names = random.Random(seed), dict[str, None]()
    while len(names) < people:
        first, ending, last, end = (
            rng.choice(part.split()) for part in (_FIRST, _FIRST_ENDS, _LAST, _LAST_ENDS)
        )
        names[f"{first}{ending} {last}{end}"] = None
    return [
        {"subject": name, "relation": relation, "answer": rng.choice(answers.split(", "))}
        for name in names
        for relation, answers in ANSWERS.items()
    ]

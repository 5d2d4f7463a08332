"""PhenoAge and mortality on real blood panels, or without the data, on generated ones."""

from __future__ import annotations

import csv
import math
import random
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from bench.workshop import Workshop
from graftcert.engines.transformers import TransformersEngine
from graftcert.suite import user_turn
from graftio.models.checkpoint import find_checkpoint

# column: label, weight per US unit (Levine 2018), and a usual value
_PANEL = {
    "age_years": ("Age", 0.08035356, 50),
    "albumin_g_dL": ("albumin", -0.03359355 * 10, 4.2),
    "creatinine_mg_dL": ("creatinine", 0.009506491 * 88.4, 0.9),
    "glucose_mg_dL": ("glucose", 0.1953192 * 0.0555, 100),
    "crp_mg_dL": ("CRP", 0.0, 0.3),
    "lymphocytes_pct": ("lymphocytes", -0.01199984, 30),
    "mcv_fL": ("MCV", 0.02676401, 90),
    "rdw_pct": ("RDW", 0.3306156, 13),
    "alp_U_L": ("ALP", 0.001868778, 70),
    "wbc_1000_uL": ("WBC", 0.05542406, 7),
}
_QUESTIONS = {
    "phenoage": "What is this participant's PhenoAge (Levine 2018 phenotypic age) in years? "
    "Answer with a number.",
    "mortality": "What is this participant's 10-year mortality risk in percent?",
}
_BANDS = {"phenoage": (0, 40, 60, 80, 200), "mortality": (0, 5, 20, 50, 101)}  # of age; of risk

PHENOAGE_IN_WORDS = (
    "PhenoAge = 142.465306 + (-19.90667 + 0.09536762 * ln(CRP) {}) / 0.090165".format(
        " ".join(f"{weight:+.6g} * {label}" for label, weight, _ in _PANEL.values() if weight)
    )
)

Person = dict[str, str]


def people(path: Path | None, count: int) -> list[Person]:
    if path:
        with open(path, newline="", encoding="utf-8-sig") as stream:
            return list(csv.DictReader(stream))[:count]
    rng = random.Random(0)
    return [
        {c: f"{usual * rng.uniform(0.7, 1.4):.3g}" for c, (*_, usual) in _PANEL.items()}
        for _ in range(count)
    ]


def labelled(person: Person) -> dict[str, float]:
    return {label: float(person[column]) for column, (label, *_) in _PANEL.items()}


def written(values: dict[str, float]) -> str:
    return ", ".join(f"{label} {value:g}" for label, value in values.items())


def truth(person: Person, name: str) -> float:
    xb = -19.90667 + 0.09536762 * math.log(float(person["crp_mg_dL"]))
    xb += sum(weight * float(person[column]) for column, (_, weight, _) in _PANEL.items())
    if name == "phenoage":
        return 142.465306 + xb / 0.090165
    return 100 * (1 - math.exp(-1.51714 * math.exp(xb) / 0.007692696))


def measure(shop: Workshop, panels: Sequence[Person], base: bool) -> dict[str, Any]:
    folder = find_checkpoint(shop.model).folder if base else shop.everything()
    engine, results = TransformersEngine(folder), {}
    for name, question in _QUESTIONS.items():
        data = [written(labelled(person)) for person in panels]
        answers = engine.answer([user_turn(f"{question}\n{text}") for text in data], 24)
        results[name] = scored(name, panels, answers)
    return results


def scored(name: str, panels: Sequence[Person], answers: Sequence[str]) -> dict[str, Any]:
    truths = np.array([truth(person, name) for person in panels])
    errors = np.abs(np.array([_number(answer) for answer in answers]) - truths)
    keys = np.array([float(p["age_years"]) for p in panels]) if name == "phenoage" else truths
    edges = _BANDS[name]
    bands = {
        f"{a}-{b}": _mean(errors[(keys >= a) & (keys < b)])
        for a, b in zip(edges, edges[1:], strict=False)
    }
    result = _mean(errors) | {"bands": bands, "first_answers": answers[:3]}
    print(name, result, file=sys.stderr, flush=True)
    return result


def _number(answer: str) -> float:
    """The first number that is not an echo of the question."""
    found = re.search(r"-?\d+(\.\d+)?", re.sub(r"2018|10-year", "", answer))
    return float(found[0]) if found else math.nan


def _mean(errors: Any) -> dict[str, Any]:
    given = errors[~np.isnan(errors)]
    result: dict[str, Any] = {"people": len(errors), "no_number": len(errors) - len(given)}
    if len(given) > 1:
        mean, half = given.mean(), stats.t.ppf(0.975, len(given) - 1) * stats.sem(given)
        result |= {
            "mae": float(f"{mean:.3g}"),
            "ci95": [float(f"{mean + s * half:.3g}") for s in (-1, 1)],
        }
        result["max"] = float(f"{given.max():.3g}")
    return result

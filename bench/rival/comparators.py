"""Other ways to a formula's value: mean absolute errors on the job's test prompts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.rival.jobs import Job
from graftio.inference.generation import Generator
from graftio.models.vocabulary import user_turn

_PROMPTED, _ROOM = 40, 16


def comparators(job: Job, base: Generator) -> dict[str, float]:
    (known, values), (asked, truths) = (
        (np.array([list(i.values.values()) for i in items]), np.array([i.truth for i in items]))
        for items in (job.train, job.test)
    )
    ridge = make_pipeline(StandardScaler(), RidgeCV())
    boosting = HistGradientBoostingRegressor(max_iter=500, random_state=0)
    guesses = {
        "constant guess": job.constant,
        "ridge regression": ridge.fit(known, values).predict(asked),
        "gradient boosting": boosting.fit(known, values).predict(asked),
    }
    errors = {name: float(f"{np.abs(said - truths).mean():.3g}") for name, said in guesses.items()}
    prompted = [
        replace(item, content=user_turn(f"{job.formula}\n{asked}\nGive only the number."))
        for item in job.test[:_PROMPTED]
        if not isinstance(item.content, str)
        for asked in [item.content[0]["content"]]
    ]
    return errors | {"formula in the prompt": job.error(base, prompted, _ROOM)}

"""A table of facts as part of an overlay or a delta."""

from __future__ import annotations

from itertools import islice, zip_longest
from typing import Any

import numpy as np

from graftcore.fact_graph import Sense, Wording
from graftcore.fact_reading import LANES, LEVELS, SUMMED, Reading
from graftcore.fact_table import LINE, MAX_SIBLINGS, MAX_STEPS, FactGate, FactTable
from graftcore.table import Key, require_keys
from graftio.formats.container import Arrays, Manifest

_MAX_DECOYS, _MAX_WEIGHT, _MAX_EVIDENCE, _MAX_WORDINGS = 48, 255, 300, 32


def encode(table: FactTable) -> tuple[Manifest, Arrays]:
    reading, own = table.reading, [[gate for gate in some if gate.answer] for some in table.gates]
    manifest: Manifest = {
        "layer": table.layer,
        "keys": table.keys,
        "stops": table.stops,
        "headers": reading.headers,
        "answers": [[gate.answer for gate in some] for some in own],
    }
    halves = (reading.vectors + LEVELS).astype(np.uint8)
    arrays: Arrays = {"rows": table.rows.astype("<f4")}
    if reading.is_closed:
        senses = [[gate.sense and _written(gate.sense) for gate in some] for some in own]
        phrases = [[key, sorted(lanes)] for key, lanes in reading.phrases.items()]
        manifest |= {"senses": senses, "replies": table.replies, "phrases": phrases}
    else:
        decoys = {gate: number for number, gate in enumerate(table.decoys)}
        manifest["decoys"] = [[decoys[g] for g in some if not g.answer] for some in table.gates]
        weights = [(*g.weights, *g.thresholds) for g in (*(g for x in own for g in x), *decoys)]
        arrays["gates"] = np.array(weights, "<i2").reshape(-1, LANES + 2)
    words = {"kinds": reading.kinds, "words": reading.words.astype("<i4")}
    return manifest, arrays | words | {"vectors": halves[:, ::2] << 4 | halves[:, 1::2]}


def decode(manifest: Manifest, arrays: Arrays) -> FactTable:
    keys, answers = ([*map(_keys, manifest[name])] for name in ("keys", "answers"))
    stops, headers, replies = (_keys(manifest.get(n, ())) for n in ("stops", "headers", "replies"))
    halves = arrays["vectors"]
    vectors = np.stack([halves >> 4, halves & 15], axis=-1).reshape(-1, LANES).astype(np.int8)
    line = replies[LINE][0] if "senses" in manifest else None
    phrases = {tuple(key): frozenset(lanes) for key, lanes in manifest.get("phrases", ())}
    reading = Reading(headers, arrays["kinds"], arrays["words"], vectors - LEVELS, line, phrases)
    if reading.is_closed:
        gates = [
            tuple(FactGate(a, s and _sense(s)) for a, s in zip(own, senses, strict=True))
            for own, senses in zip(answers, manifest["senses"], strict=True)
        ]
    else:
        gates = _weighed(answers, manifest["decoys"], arrays["gates"], reading)
    if len(gates) != len(keys) or not all(answer for own in (*answers, replies) for answer in own):
        raise ValueError("its gates do not match its facts")
    table = FactTable(
        manifest["layer"], (*keys,), (*gates,), arrays["rows"], stops, reading, replies
    )
    _require_sound(table)
    return table


def _keys(lists: Any) -> tuple[Key, ...]:
    return tuple(map(tuple, lists))


def _written(sense: Sense) -> Manifest:
    wordings = [[sorted(own.needs), sorted(own.allows - own.needs)] for own in sense.wordings]
    return {
        "relation": sense.relation,
        "wordings": wordings,
        "number": sense.is_number,
        "value": sense.value,
    }


def _sense(entry: Manifest) -> Sense:
    wordings = [Wording(frozenset(a), frozenset(a + b)) for a, b in entry["wordings"]]
    if len(wordings) > _MAX_WORDINGS or not all(w.allows <= {*range(SUMMED)} for w in wordings):
        raise ValueError("a fact's wordings are past a limit")
    return Sense(entry["relation"], (*wordings,), entry["number"], _keys(entry["value"]))


def _weighed(
    answers: list[tuple[Key, ...]], decoys: list[list[int]], numbers: Any, reading: Reading
) -> list[tuple[FactGate, ...]]:
    said = [answer for own in answers for answer in own]
    if numbers.shape[1:] != (LANES + 2,) or not 0 <= len(numbers) - len(said) <= _MAX_DECOYS:
        raise ValueError("its gates do not match its facts")
    distinct = np.unique(numbers[:, :LANES], axis=0).astype(np.float32)
    parts = np.array_split(distinct, len(distinct) // 256 + 1)
    evidence = (np.abs(reading.vectors @ part.T).max(initial=0) for part in parts)
    if np.abs(numbers).max(initial=0) > _MAX_WEIGHT or max(evidence) > _MAX_EVIDENCE:
        raise ValueError("a gate could overflow")
    stored = (
        FactGate(answer, None, tuple(row[:LANES]), (row[-2], row[-1]))
        for row, answer in zip_longest(numbers.tolist(), said, fillvalue=Key())
    )
    facts, shared = [tuple(islice(stored, len(own))) for own in answers], list(stored)
    return [(*own, *(shared[n] for n in some)) for own, some in zip(facts, decoys, strict=True)]


def _require_sound(table: FactTable) -> None:
    reading, rows, gates = table.reading, table.rows, [gate for _, gate, _ in table.sayings]
    if rows.dtype != np.float32 or rows.ndim != 2 or len(rows) != sum(g.rows for g in gates):
        raise ValueError("it does not hold float32 rows for each fact")
    if not np.isfinite(rows).all():
        raise ValueError("a row is not finite")
    size = len(reading.kinds)
    require_keys([key for own in (*table.keys, table.stops, reading.headers) for key in own], size)
    require_keys([*reading.phrases], size)
    if not all(lanes <= {*range(SUMMED)} for lanes in reading.phrases.values()):
        raise ValueError("a phrase has a lane that is none")
    for gate in gates:
        require_keys([*gate.sense.value] if gate.sense else [], size)
    if (
        reading.words.shape != (size,)
        or not 0 <= reading.words.min() <= reading.words.max() < len(reading.vectors)
        or reading.vectors.max() > LEVELS
    ):
        raise ValueError("its words are not those of its tokens")
    siblings = (sum(bool(g.sense or (g.weights and g.answer)) for g in own) for own in table.gates)
    if not all(0 < number <= MAX_SIBLINGS for number in siblings):
        raise ValueError("a subject has no fact, or too many")
    if not all(
        len(g.answer) <= MAX_STEPS and 0 <= min(g.answer) <= max(g.answer) < size for g in gates
    ):
        raise ValueError("a fact is past a limit")

"""Instructions at the level of opcodes, as a source writes them. Nothing here needs a model."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from graftcore.errors import GraftError, Location
from graftcore.linear import ONE
from graftcore.surgery import DOMINANT, OUTPUT, REGIMES
from graftfront.document import Document, Path
from graftfront.gates import CHANNEL, GateCondition, parse_gate
from graftfront.inputs import listed

NEURONS = {"step": 2, "gated_linear": 2, "kink": 1}
SWITCHES, VALUES, TAKES = ("keyswitch", "qswitch"), ("vtake", "vadd"), ("head_take", "group_kv")
OPCODES = (*NEURONS, *SWITCHES, *VALUES, *TAKES)
MAX_INSTRUCTIONS, MAX_DISTANCE = 256, 128
_BY_GROUP = ("keyswitch", "group_kv")
_IMPLICIT = "x_hat"  # published sources say that an instruction reads the residual


@dataclass(frozen=True)
class Pins:
    """What `at:` fixes. The search chooses the rest."""

    layers: range | None = None
    slots: tuple[int, ...] = ()  # neurons, or one value channel
    head: int | None = None  # a query head, or for `keyswitch` and `group_kv` a key-value group


@dataclass(frozen=True)
class Instruction:
    id: str
    op: str
    where: Location
    pins: Pins = Pins()
    gate: GateCondition | None = None
    reads: str = ""  # the channel whose value it takes
    writes: str = ""
    regime: str = DOMINANT
    says: str | int = ""  # to `output`: a token's text or number; "" ends the turn
    params: dict[str, float] = field(default_factory=dict)
    bound: float | None = None

    @property
    def needs(self) -> set[str]:
        return {self.reads, *(self.gate.named(CHANNEL) if self.gate else ())} - {"", ONE}


def read_pins(document: Document, *path: str | int) -> Pins:
    at: Any = document.data
    for key in path:
        at = at[key] if isinstance(key, int) else at.get(key, {})

    def numbers(key: str, value: Any) -> list[int]:
        if isinstance(value, list):
            return [number for item in value for number in numbers(key, item)]
        if found := re.fullmatch(
            r"L?(\d{1,6})(?:\s*(?:-|–|\.\.)\s*L?(\d{1,6}))?", str(value), re.I
        ):
            ends = [int(end) for end in found.groups() if end]
            if key.startswith("layer") or len(ends) == 1:
                return ends
        raise GraftError(f"`{key}` must be a whole number, or a list", document.at(*path, key))

    def given(*keys: str) -> list[int]:
        return [number for key in keys if key in at for number in numbers(key, at[key])]

    layers, slots, heads = given("layer", "layers"), given("slots"), given("head", "group")
    if len(set(slots)) < len(slots):
        raise GraftError("a slot is named twice", document.at(*path, "slots"))
    span = range(min(layers), max(layers) + 1) if layers else None
    if (slots or heads) and len(span or ()) != 1:
        raise GraftError("a slot or a head needs one `layer` beside it", document.at(*path))
    return Pins(span, tuple(slots), heads[0] if heads else None)


def read_instructions(document: Document) -> list[Instruction]:
    entries = document.data["instructions"]
    if len(entries) > MAX_INSTRUCTIONS:
        raise GraftError(
            f"there are over {MAX_INSTRUCTIONS} instructions", document.key("instructions")
        )
    found: list[Instruction] = []
    for index, entry in enumerate(entries):
        item, written = (
            _instruction(document, ("instructions", index), entry),
            {i.writes for i in found},
        )
        for name in sorted(item.needs - written | item.needs & {OUTPUT}):
            message = (
                f"`{item.id}` reads `{name}`, which no instruction before it writes as a channel"
            )
            raise GraftError(message, item.where)
        if item.writes in written - {"", OUTPUT}:
            raise GraftError(f"the channel `{item.writes}` has a writer already", item.where)
        found.append(item)
    if not any(item.writes == OUTPUT for item in found):
        message = "no instruction writes `output`, so the graft would say nothing"
        raise GraftError(message, document.key("instructions"), "add a `step` that does")
    return found


def _instruction(document: Document, path: Path, entry: dict[str, Any]) -> Instruction:
    (op,), name, where = listed(entry["op"]), entry["id"], document.at(*path)
    reads = [channel for channel in listed(entry.get("reads", [])) if channel != _IMPLICIT]
    writes, params = listed(entry.get("writes", [])), entry.get("params", {})
    pins = read_pins(document, *path, "at")
    is_gated, is_output = op in ("step", "gated_linear"), writes == (OUTPUT,)
    gate = (
        parse_gate(entry["gate"], document.at(*path, "gate"))
        if is_gated and "gate" in entry
        else None
    )
    if op == "step":  # its `reads` only repeats its gate
        reads = []
    elif gate and reads[1:]:
        reads = [channel for channel in reads if channel not in gate.named(CHANNEL)]
    key = "group" if op in _BY_GROUP else "head"
    numbers = {k: params[k] for k in ("threshold", "offset", "reach", "size") if k in params}
    distances = [numbers[k] for k in ("offset", "reach") if k in numbers]
    wants = {
        "a `gate`": is_gated and not gate,
        "one channel in `reads`": op not in ("step", *TAKES) and len(reads) != 1,
        "one channel in `writes`": op in (*NEURONS, *VALUES) and len(writes) != 1,
        f"`at.layer` and `at.{key}`": op not in NEURONS and key not in entry.get("at", {}),
        f"{NEURONS.get(op, 1)} slots or none": len(pins.slots) not in (0, NEURONS.get(op, 1)),
        "to be a `step`, as it writes `output`": is_output and op != "step",
        "`params.token`, or `params.end: true`": is_output
        and not (
            isinstance(params.get("token"), str) and params["token"] or params.get("end") is True
        ),
        "numbers as its `params`": any(type(n) not in (int, float) for n in numbers.values()),
        f"`params.offset` or `params.reach`, of 1 to {MAX_DISTANCE}": op == "qswitch"
        and (len(distances) != 1 or distances[0] not in range(1, MAX_DISTANCE + 1)),
    }
    for wanted in (text for text, lacking in wants.items() if lacking):
        raise GraftError(f"instruction `{name}` ({op}) needs {wanted}", where)
    if not 0 < numbers.get("size", 1) <= 1000:
        raise GraftError("`size` must be above 0 and at most 1000", document.at(*path, "params"))
    channel = writes[0] if op in (*NEURONS, *VALUES) else ""
    declared = {c["name"]: c.get("regime") for c in document.data.get("channels", [])}.get(channel)
    regime = declared if declared in REGIMES and not is_output else DOMINANT
    bound = entry.get("contract", {}).get("bound")
    says = params.get("token", "") if is_output else ""
    reading = reads[0] if op not in ("step", *TAKES) else ""
    bound = None if isinstance(bound, str) else bound
    return Instruction(name, op, where, pins, gate, reading, channel, regime, says, numbers, bound)

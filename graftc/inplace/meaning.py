"""What each opcode means, from tokens alone: the value of every channel at every token."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from graftc.inplace.fits import Mask
from graftc.inplace.opcodes import group_of
from graftcore.errors import GraftError
from graftcore.families import Shape
from graftcore.linear import ONE
from graftcore.surgery import OUTPUT
from graftfront.gates import ALWAYS, CHANNEL, SAID, TEXT, GateCondition
from graftfront.opcodes import NEURONS, VALUES, Instruction
from graftio.models.vocabulary import Tokens, Vocabulary, user_turn
from graftrt.kernels import Floats


class Meaning:
    def __init__(
        self,
        vocabulary: Vocabulary,
        shape: Shape,
        questions: Sequence[str],
        texts: Sequence[Tokens],
        program: Sequence[Instruction],
    ) -> None:
        """`texts` has, for each token, all tokens up to it."""
        self._vocabulary, self._shape, self._texts = vocabulary, shape, texts
        self.program = program
        self._prompts = [vocabulary.prompt(user_turn(q)) for q in questions]
        self.channels: dict[str, Floats] = {ONE: np.ones(len(texts))}
        self.values: dict[str, Floats] = {}  # what each instruction writes
        for index, item in enumerate(program):
            if item.op in (*NEURONS, *VALUES):
                self.values[item.id] = self._written(item, program[:index])
                if not self.values[item.id].any():
                    raise GraftError(f"`{item.id}` would write nothing, at any token", item.where)
                if item.writes != OUTPUT:
                    self.channels[item.writes] = self.values[item.id]

    @property
    def off_scope(self) -> Mask:
        """The tokens at which the program writes nothing."""
        return np.asarray(~np.any(list(self.values.values()), axis=0))

    def holds(self, gate: GateCondition) -> Mask:
        parts = [self.holds(part) for part in gate.parts]
        if gate.kind == ALWAYS:
            return np.ones(len(self._texts), bool)
        if gate.kind == CHANNEL:
            return self.channels[gate.texts[0]] > 0.5
        if gate.kind == SAID:
            said = [gate.tokens] if gate.tokens else map(self._vocabulary.encode, gate.texts)
            wanted = {prompt + tokens for tokens in said for prompt in self._prompts}
            return np.array([text in wanted for text in self._texts])
        if gate.kind == TEXT:
            room, spelt = max(map(len, gate.texts)), self._vocabulary.texts
            tails = ("".join(spelt[t] or "\0" for t in text[-room:]) for text in self._texts)
            return np.array([tail.endswith(gate.texts) for tail in tails])
        if gate.kind == "not":
            return ~parts[0]
        return np.asarray((np.all if gate.kind == "and" else np.any)(parts, axis=0))

    def _written(self, item: Instruction, earlier: Sequence[Instruction]) -> Floats:
        value = self.channels[item.reads or ONE]
        if item.gate:  # the first token has a norm like no other, and sets off nothing
            return value * self.holds(item.gate) * [len(text) > 1 for text in self._texts]
        if item.op == "kink":
            return np.maximum(value - item.params.get("threshold", 0), 0)
        return self._fetched(item, value, *switches_of(item, earlier, self._shape))

    def _fetched(
        self, item: Instruction, value: Floats, key: Instruction, query: Instruction
    ) -> Floats:
        """Where the query's flag is on: the value at the flagged key that it looks for, or 0."""
        numbers: Mapping[Tokens, int] = {text: number for number, text in enumerate(self._texts)}
        is_key = self.channels[key.reads] > 0.5
        offset, fetched = int(query.params.get("offset", 0)), np.zeros(len(value))
        distances = [offset] if offset else range(int(query.params["reach"]) + 1)
        for token in np.flatnonzero(self.channels[query.reads] > 0.5).tolist():
            text = self._texts[token]
            back = (numbers[text[: len(text) - d]] for d in distances if d < len(text))
            fetched[token] = next((value[earlier] for earlier in back if is_key[earlier]), 0)
        return fetched


def switches_of(
    item: Instruction, earlier: Sequence[Instruction], shape: Shape
) -> tuple[Instruction, Instruction]:
    """The `keyswitch` and the `qswitch` that steer the head of a value opcode."""
    here = [other for other in earlier if other.pins.layers == item.pins.layers]
    group = group_of(shape, item.pins.head or 0)
    keys = [k for k in here if k.op == "keyswitch" and k.pins.head == group]
    queries = [q for q in here if q.op == "qswitch" and q.pins.head == item.pins.head]
    if len(keys) != 1 or len(queries) != 1:
        message = f"`{item.id}` needs one `keyswitch` on its group and one `qswitch` on its head"
        raise GraftError(message, item.where, "list them before it, at the same layer")
    return keys[0], queries[0]

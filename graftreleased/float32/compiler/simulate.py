"""Run one program in the interpreter, with a model's tokenizer but none of its weights."""

from __future__ import annotations

from dataclasses import dataclass

from graftcore.errors import GraftError
from graftcore.interpreter import Floats, Interpreter
from graftio.formats.lowered import Lowered, choice_channel, value_channel
from graftio.models.vocabulary import Chat, Vocabulary, user_turn
from graftreleased.float32.library import slots
from graftreleased.float32.library.answers import REASONS
from graftreleased.float32.library.assemble import assemble
from graftreleased.float32.library.turns import MAX_CONTEXT


@dataclass(frozen=True)
class Outcome:
    answer: str | None  # None if the host would answer
    inputs: dict[str, float | str | None]
    faults: dict[str, str]
    state: dict[str, Floats]  # every channel over the prompt


class Simulator:
    def __init__(self, program: Lowered, vocabulary: Vocabulary) -> None:
        self.program, self.vocabulary = program, vocabulary
        keep = [value_channel(slot) for slot in range(len(program.inputs))]
        keep += [
            choice_channel(s, i)
            for s, x in enumerate(program.inputs)
            for i in range(len(x.choices))
        ]
        self.circuit = assemble(vocabulary, [program], keep=keep)
        self._interpreter = Interpreter(self.circuit)

    def ask(self, chat: Chat | str) -> Outcome:
        prompt = self.vocabulary.prompt(user_turn(chat) if isinstance(chat, str) else chat)
        if len(prompt) > MAX_CONTEXT:
            raise GraftError(
                f"the prompt has {len(prompt):,} tokens, and the limit is {MAX_CONTEXT:,}"
            )
        said = self._interpreter.generate(prompt, self.vocabulary.markers.end)
        state = self._interpreter.run(prompt)
        inputs: dict[str, float | str | None] = {}
        faults = {}
        for slot, item in enumerate(self.program.inputs if said is not None else ()):
            fault = slots.verdict(round(state[slots.status_channel(slot)][-1]))
            if fault:
                faults[item.name] = REASONS[fault].lower()
            if fault not in (0, slots.OUT_OF_RANGE):
                inputs[item.name] = None
            elif item.choices:
                flags = [state[choice_channel(slot, i)][-1] for i in range(len(item.choices))]
                inputs[item.name] = item.choices[flags.index(max(flags))][0]
            else:
                inputs[item.name] = float(f"{state[value_channel(slot)][-1]:.12g}")
        return Outcome(
            None if said is None else self.vocabulary.decode(said), inputs, faults, state
        )

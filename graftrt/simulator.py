"""Run programs in the interpreter, with a model's tokenizer but none of its weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from graftcore.errors import GraftError
from graftcore.interpreter import Floats, Interpreter
from graftcore.linear import Linear
from graftcore.programs import WHOLES, Formula, Input, Kind, Program
from graftio.models.vocabulary import Chat, Tokens, Vocabulary, user_turn
from graftlang.analysis import exactly
from graftlang.edges import as_read
from graftlang.trials import Reply
from graftrt.arithmetic.numbers import Number
from graftrt.assemble import Assembly, assemble
from graftrt.gathering.slots import OUT_OF_RANGE, Slot
from graftrt.grammar.lexicon import Use
from graftrt.text.turns import MAX_CONTEXT


@dataclass(frozen=True, kw_only=True)
class Outcome(Reply):
    faults: dict[str, str] = field(default_factory=dict)
    state: dict[str, Floats]  # every channel over the prompt
    prompt: Tokens

    def read(self, form: Linear, token: int = -1) -> int:
        """At the header of the answer, unless another token is named."""
        return round(
            sum(w * self.state[n][token] for n, w in form.terms.items() if n in self.state)
        )

    def holds(self, conditions: Sequence[Linear]) -> bool:
        return all(self.read(condition) == 1 for condition in conditions)

    def held(self, number: Number) -> Fraction:
        limbs = (self.read(limb.form) * Fraction(10) ** place for place, limb in number.limbs)
        return sum(limbs, Fraction(0))


class Simulator:
    def __init__(
        self,
        programs: Program | Sequence[Program],
        vocabulary: Vocabulary,
        ranked: Sequence[str] = (),
        assembly: Assembly | None = None,
    ) -> None:
        """Programs come in the order of a link. Pass its `assembly` if that is at hand."""
        some = [programs] if isinstance(programs, Program) else programs
        self.program, self.programs = some[0], {program.name: program for program in some}
        self.vocabulary = vocabulary
        self.assembly = assembly or assemble(vocabulary, some, keeps_values=True, ranked=ranked)
        self.circuit = self.assembly.circuit
        self.interpreter = Interpreter(self.circuit)

    def ask(self, chat: Chat | str, guess: str = "") -> Outcome:
        """A right `guess` at the answer saves time, and a wrong one changes nothing."""
        vocabulary, opening = self.vocabulary, self.vocabulary.no_thoughts
        prompt = vocabulary.prompt(user_turn(chat) if isinstance(chat, str) else chat)
        if len(prompt) > MAX_CONTEXT:
            raise GraftError(
                f"the prompt has {len(prompt):,} tokens, and the limit is {MAX_CONTEXT:,}"
            )
        prompt = vocabulary.up_to_header(prompt)
        expected = (*opening, *vocabulary.encode(guess)) if guess else ()
        said = self.interpreter.generate(prompt, vocabulary.markers.end, expected)
        state = {name: values[: len(prompt)] for name, values in self.interpreter.latest.items()}
        outcome = Outcome(None, state=state, prompt=prompt)
        if said is None:
            return outcome
        speakers = self.assembly.speakers.items()
        name = next((name for (name, _), conditions in speakers if outcome.holds(conditions)), None)
        outcome = replace(outcome, answer=vocabulary.decode(said[len(opening) :]), program=name)
        program = self.programs.get(name or "")
        if isinstance(program, Formula) and program.call:
            outcome = replace(outcome, call=vocabulary.calling.parse(outcome.answer or ""))
        for item, slot in zip(
            self.programs[name].inputs if name else (), self.assembly.slots, strict=False
        ):
            _report(outcome, item, slot)
            is_given = item.name not in outcome.faults and not outcome.read(slot.marks.defaulted)
            if item.kind is Kind.TEXT and is_given:
                outcome.inputs[item.name] = self._text(outcome, Use(name or "", slot.index))
        if isinstance(program, Formula) and not outcome.faults:
            answers = zip(
                program.branches, self.assembly.results[program.name].answers, strict=False
            )
            blamed = next((b.blames for b, (flag, _) in answers if outcome.holds([flag])), ())
            outcome.faults.update(dict.fromkeys(blamed, OUT_OF_RANGE.lower()))
        return outcome

    def _text(self, outcome: Outcome, use: Use) -> str:
        """The latest that was found for an input."""
        assert self.assembly.reader and (texts := self.assembly.reader.texts)
        found = next(own.found for text, own in texts.findings.items() if text.use == use)
        places, edges = range(len(outcome.prompt)), texts.pieces.edge_texts
        end = max(n for n in places if outcome.read(found, n))
        first = max(n for n in places[:end] if outcome.read(texts.opens, n))
        tokens = outcome.prompt[first : end - outcome.read(texts.spans.skips, end)]
        lead = len(self.vocabulary.texts[tokens[0]]) - len(edges[tokens[0]] or "")
        tail = (edges[outcome.prompt[end]] or "") * outcome.read(texts.spans.has_tail, end)
        return self.vocabulary.decode(tokens)[lead:] + tail


def _report(outcome: Outcome, item: Input, slot: Slot) -> None:
    """A link keeps only the channels that it needs, and the others read as 0."""
    read, marks = outcome.read, slot.marks
    fault = next((fault for fault, count in slot.faults.items() if read(count)), None)
    if fault:
        outcome.faults[item.name] = fault.lower()
    if fault not in (None, OUT_OF_RANGE) or read(slot.too_long):
        outcome.inputs[item.name] = None
    elif item.is_optional and read(marks.defaulted):
        return
    elif item.kind is Kind.TEXT:
        outcome.inputs[item.name] = item.default_text
    elif item.choices:
        chosen = next((n for n, flag in enumerate(marks.choices) if read(flag)), 0)
        outcome.inputs[item.name] = as_read(item, chosen)
    elif read(marks.defaulted):
        outcome.inputs[item.name] = as_read(item, exactly(item.default or 0))
    elif item.kind in WHOLES:
        held = sum(read(digit) * 10**n for n, digit in enumerate(slot.digits.values()))
        outcome.inputs[item.name] = as_read(item, held)
    else:
        size = sum(read(digit) * Fraction(10) ** place for place, digit in slot.digits.items())
        factor = next((factor for factor, flag in marks.factors.items() if read(flag)), 1.0)
        outcome.inputs[item.name] = float(size * exactly(factor) * (1 - 2 * read(marks.negative)))

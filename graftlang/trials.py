"""What a source's `tests` mean, whoever is asked: the interpreter, the screen or a whole model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any, Final, TypedDict

from graftcore.programs import FixedAnswer, Formula, Program

Chat = list[dict[str, str]]
FAULTS: Final = ("missing", "ambiguous", "out_of_range")
HOST_REPLY = "Okay."  # stands in for the host's answer, in the turns that follow


class Step(TypedDict, total=False):
    """A turn, and what must come of it: an answer, the host's turn, or the inputs at fault."""

    ask: str
    line: int
    expect: str
    hedged: bool  # either will do if this is left out
    call: dict[str, str]  # its arguments, as the source spells them
    confirm: bool  # the program asks whether to make its call
    host: bool
    missing: list[str]
    ambiguous: list[str]
    out_of_range: list[str]


Test = list[Step]  # one conversation


@dataclass(frozen=True)
class Reply:
    answer: str | None  # None if the host has the word
    program: str | None = None  # the one that answers
    inputs: dict[str, float | str | None] = field(default_factory=dict)  # as they were read
    faults: dict[str, str] | None = None  # of each input that has one; None if only text is seen
    call: dict[str, Any] | None = None  # its `name` and its `arguments`, if the answer is one


@dataclass(frozen=True)
class Failure:
    line: int
    message: str

    def of(self, program: Program) -> str:
        return f"the test on line {self.line} of `{program.name}` fails: {self.message}"


def consented(program: Program, chat: Chat, answer: str | None) -> Chat | None:
    """The chat with a "yes", if the answer asks whether to make the program's call."""
    if not (isinstance(program, Formula) and program.call and answer == program.call.question):
        return None
    return [*chat, {"role": "assistant", "content": answer}, {"role": "user", "content": "Yes."}]


def failures(
    program: Program, tests: Sequence[Test], ask: Callable[[Chat, str], Reply]
) -> Iterator[Failure]:
    """The first of each test. `ask` also gets a guess at the answer, which may save it time."""
    for test in tests:
        chat: Chat = []
        for step in test:
            chat = [*chat, {"role": "user", "content": step["ask"]}]
            reply = ask(chat, step.get("expect", ""))
            if wanted := _unmet(program, step, reply):
                got = "goes to the host" if reply.answer is None else f"gets {reply.answer!r}"
                if reply.program not in (None, program.name):
                    got = f"is taken by `{reply.program}`, which says {reply.answer!r}"
                yield Failure(step["line"], f"{step['ask'][:200]!r} {got}; expected {wanted}")
                break
            chat = [*chat, {"role": "assistant", "content": reply.answer or HOST_REPLY}]


def _unmet(program: Program, step: Step, reply: Reply) -> str:
    if "expect" in step:
        stated = step["expect"]
        forms = program.forms_of(stated) if isinstance(program, FixedAnswer) else [stated]
        forms = forms if "hedged" not in step else forms[1:] if step["hedged"] else forms[:1]
        how = {True: " with a hedge", False: " with no hedge", None: ""}[step.get("hedged")]
        return "" if reply.answer in forms else f"{stated!r}{how}"
    if "host" in step:
        is_met = (reply.answer is None) == step["host"]
        return "" if is_met else "the host" if step["host"] else "a program"
    call = program.call if isinstance(program, Formula) else None
    if call and "call" in step:
        is_met = _is_call(reply.call, call.name, step["call"])
        arguments = ", ".join(f"{key}={value!r}" for key, value in step["call"].items())
        return "" if is_met else f"the call {call.name}({arguments})"
    if call and "confirm" in step:
        is_met = (reply.answer == call.question) == step["confirm"]
        return "" if is_met else f"{'' if step['confirm'] else 'anything but '}{call.question!r}"
    wanted = dict.fromkeys(step.get("missing", ()), "missing")
    wanted |= dict.fromkeys(step.get("ambiguous", ()), "ambiguous")
    wanted |= dict.fromkeys(step.get("out_of_range", ()), "out of range")
    if reply.faults is None and call:
        # It asks for its first faulty input alone, which the test need not list.
        first = min(n for n, item in enumerate(program.inputs) if item.name in wanted)
        asked = (item.spoken_name.replace("_", " ") for item in program.inputs[: first + 1])
        said = (reply.answer or "").replace("_", " ")
        is_met = not reply.call and said != call.question and any(name in said for name in asked)
    elif reply.faults is None:
        names = (item.spoken_name for item in program.inputs if item.name in wanted)
        is_met = all(name in (reply.answer or "") for name in names)
    else:
        faults = {n: "ambiguous" if f == "no unit" else f for n, f in reply.faults.items()}
        is_met = reply.program == program.name and wanted.items() <= faults.items()
    return ", ".join(f"{name} to be {fault}" for name, fault in wanted.items()) * (not is_met)


def _is_call(call: dict[str, Any] | None, name: str, arguments: dict[str, str]) -> bool:
    if not call or call["name"] != name or call["arguments"].keys() != arguments.keys():
        return False
    return all(_spells(arguments[key], value) for key, value in call["arguments"].items())


def _spells(text: str, value: object) -> bool:
    if isinstance(value, bool):
        return text.lower() == str(value).lower()
    try:
        return text == value if isinstance(value, str) else Decimal(text) == Decimal(str(value))
    except InvalidOperation:
        return False

"""Write a source for each tool of a file. Its faults are shown at the tool's place in that file."""

from __future__ import annotations

import io
import keyword
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from graftcore.errors import Diagnostic, Location, raise_all
from graftcore.programs import MAX_TEXTS
from graftfront.document import Document, parse_document
from graftfront.parser import RESERVED
from graftfront.tools import choices, measures
from graftfront.tools.examples import examples_of
from graftfront.tools.labels import Quantities, head_of, labels_of, spoken
from graftfront.tools.purposes import Purpose, purpose_of
from graftfront.tools.schemas import Parameter, Tool, Unreadable, read_tools
from graftfront.tools.strings import prefix_of, string_of
from graftlang import units
from graftlang.english import is_common, is_verb, plural, singular
from graftlang.phrases import plain_form

MAX_INPUTS = 16
_NUMBERS = "number", "integer"
_FLAT = "give the tool a string, a number or a boolean for each value"


@dataclass
class Derived(Document):
    """The text of a source, with the places of the tool and its parameters for its own."""

    places: dict[str, Location] = field(default_factory=dict)  # the tool's has no name

    def at(self, *path: str | int, offset: int | None = None) -> Location:
        name = str(path[1]) if path[1:] and path[0] == "inputs" else ""
        return self.places.get(name, self.places[""])

    def key(self, *path: str | int) -> Location:
        return self.at(*path)


class _Draft:
    def __init__(self, tool: Tool) -> None:
        self.tool, self.purpose = tool, purpose_of(tool)
        self.inputs: dict[str, dict[str, Any]] = {}
        self.parameters: dict[str, Parameter] = {}  # by the names of their inputs
        self.problems: list[Diagnostic] = []
        self._siblings = [*map(choices.with_currencies, tool.parameters)]
        for parameter in sorted(self._siblings, key=lambda own: not own.is_required):
            try:
                self._add(parameter)
            except Unreadable as fault:
                self.problems.append(_left_out(tool, parameter, fault))
        numbers = {n: own for n, own in self.parameters.items() if "range" in self.inputs[n]}
        labels = labels_of([*numbers.values()], self.purpose, self._things())
        for name, own in zip(numbers, labels, strict=True):
            self.inputs[name]["labels"] = own
        self._part_labels()
        needed = (own for own in self.parameters.values() if own.is_required)
        self.prefixes = [prefix.lower() for prefix in map(prefix_of, needed) if prefix[1:]]

    def _things(self) -> list[str]:
        """The words that follow a quantity: "2 pizzas", "2 large"."""
        needed = [x for x in self.inputs.values() if "choices" in x and not x.get("optional")]
        options = (text for entry in needed for own in entry["choices"].values() for text in own)
        words = [*(plural(singular(word)) for word in self.purpose.named[-1:]), *options]
        words += ["orders", "portions"] * self.purpose.does("order")
        return [word for word in words if not (is_common(word) or is_verb(word))]

    def _add(self, parameter: Parameter) -> None:
        entry = _entry(parameter, self._siblings, self.purpose)
        kinds = Counter(own.get("type") for own in (*self.inputs.values(), entry))
        if kinds["text"] > MAX_TEXTS or kinds.total() > MAX_INPUTS:
            cause = f"a tool has at most {MAX_INPUTS} parameters, and {MAX_TEXTS} free strings"
            raise Unreadable(cause, "split the tool, or give its strings an `enum`")
        default = parameter.schema.get("default")
        if not parameter.is_required:
            entry["optional"] = True
        elif _fits(
            default := str(default).lower() if isinstance(default, bool) else default, entry
        ):
            entry["default"] = default
        name = self._name_for(parameter)
        self.inputs[name], self.parameters[name] = entry, parameter
        self.problems += _warnings(parameter, entry)

    def _name_for(self, parameter: Parameter) -> str:
        """It is spoken in questions, so a letter or a unit gives way to the description."""
        own = re.sub("[^a-z0-9]+", "_", spoken(parameter.key))[:40].strip("_")
        head = "_".join(head_of(parameter))
        heads = ["_".join(head_of(other)) for other in self.tool.parameters]
        taken = {*self.inputs, *(spoken(x.key) for x in self._siblings if x is not parameter)}
        is_counted = parameter.type == "integer" and singular(own) != own  # "How many months?"
        is_vague = len(own) < 3 or (units.unit_of(own) in units.KNOWN and not is_counted)
        names = [head] * (is_vague and heads.count(head) == 1 and head.isascii())
        names += [own, f"{own}_value", *(f"value_{n}" for n in range(1, 2 * MAX_INPUTS))]
        return next(
            name
            for name in names
            if name.isidentifier() and not (keyword.iskeyword(name) or name in {*RESERVED, *taken})
        )

    def _part_labels(self) -> None:
        """A phrase that two inputs have names neither. A choice keeps its own."""

        def plain(phrase: str) -> str:
            return phrase.lower().rstrip(":")

        entries = self.inputs.values()
        counts = Counter(plain(label) for entry in entries for label in entry.get("labels", ()))
        options = (own for entry in entries for own in entry.get("choices", {}).values())
        counts.update(plain(phrase) for own in options for phrase in own)
        for name, entry in self.inputs.items():
            if "labels" in entry and "choices" not in entry:
                own = [label for label in entry["labels"] if counts[plain(label)] == 1]
                entry["labels"] = own or [name.replace("_", " ")]

    def document(self, examples: Sequence[str]) -> Document:
        tool, order = self.tool, self.purpose.order
        names = sorted(self.inputs, key=lambda name: self._siblings.index(self.parameters[name]))
        source = {
            "graft": 0.3,
            "name": tool.name,
            "summary": f"{order[0].upper()}{order[1:]}.",
            "glossary": False,
            "scope": {"kind": "examples", "examples": [*examples]},
            **({"inputs": {name: self.inputs[name] for name in names}} if names else {}),
            "call": {"name": tool.name, "arguments": {self.parameters[n].key: n for n in names}},
        }
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.width = 2**16
        yaml.dump(source, text)
        places = {"": tool.where} | {name: own.where for name, own in self.parameters.items()}
        parsed = parse_document(text.getvalue(), tool.where.file)
        return Derived(parsed.file, parsed.text, parsed.data, [*self.problems], places=places)


def documents_of(path: str | Path) -> Iterator[Document]:
    drafts = [_Draft(tool) for tool in read_tools(path)]
    raise_all([own for draft in drafts for own in draft.problems if own.severity == "error"][:20])
    _keep_numbers_apart(drafts)
    purposes = [draft.purpose for draft in drafts]
    examples = [examples_of(own.purpose, own.inputs, purposes, own.prefixes) for own in drafts]
    owners = Counter(text for own in examples for text in {*map(plain_form, own)})
    for draft, own in zip(drafts, examples, strict=True):
        distinct = [text for text in own if owners[plain_form(text)] == 1]
        yield draft.document(distinct or [f"Run {draft.tool.name}"])


def _keep_numbers_apart(drafts: Sequence[_Draft]) -> None:
    """Names come first, so that only a further label of one tool is lost to another's."""
    quantities = Quantities()
    numbers = [(d.tool.name, n, x) for d in drafts for n, x in d.inputs.items() if "range" in x]
    for tool, name, entry in numbers:
        quantities.admits(tool, name, entry["labels"][0])
    for tool, name, entry in numbers:
        entry["labels"][1:] = [x for x in entry["labels"][1:] if quantities.admits(tool, name, x)]


def _entry(parameter: Parameter, siblings: Sequence[Parameter], purpose: Purpose) -> dict[str, Any]:
    kind, options = parameter.type, parameter.schema.get("enum")
    if not (re.search(r"[^\W\d_]", parameter.key) and parameter.key.isprintable()):
        raise Unreadable("its name has no letters, or a control character", "rename it")
    if len(parameter.key) > 64:
        raise Unreadable("its name has over 64 characters", "shorten it")
    if kind in _NUMBERS:
        accepted = measures.units_of(parameter)
        if not accepted and kind == "integer" and not purpose.asks:  # "$450" is no room
            accepted = {units.BARE: 1}
        ends = measures.range_of(parameter, accepted) if options is None else _run_of(options)
        return {"type": kind, "range": ends} | ({"units": accepted} if accepted else {})
    if kind == "boolean":
        return choices.truths_of(parameter, siblings, purpose)
    if kind != "string":
        what = f"the type `{kind[:40]}`" if kind else "a value of no one type"
        close = get_close_matches(kind, (*_NUMBERS, "string", "boolean"), 1, 0.8)
        raise Unreadable(
            f"graft cannot read {what}", f"did you mean `{close[0]}`?" if close else _FLAT
        )
    if options is None:
        return choices.unit_names(parameter, siblings) or string_of(parameter, siblings, purpose)
    if not all(isinstance(option, str) for option in options):
        raise Unreadable("its `enum` has values that are not strings", "put quotes round them")
    return choices.options_of(parameter, siblings, purpose)


def _run_of(options: list[Any]) -> list[float]:
    whole = sorted({own for own in options if type(own) is int and abs(own) <= measures.LARGEST})
    if not 1 < len(options) == len(whole) == whole[-1] - whole[0] + 1:
        cause = "an `enum` of numbers must be whole numbers in a row"
        raise Unreadable(cause, "give it a `minimum` and a `maximum`, or name the options in words")
    return [whole[0], whole[-1]]


def _fits(default: Any, entry: dict[str, Any]) -> bool:
    if "range" in entry:
        is_number = measures.is_number(default) and (entry["type"] == "number" or default % 1 == 0)
        return is_number and bool(entry["range"][0] <= default <= entry["range"][1])
    is_known = isinstance(default, str) and default in entry.get("choices", [default])
    return is_known and entry.get("type") != "date"


def _warnings(parameter: Parameter, entry: dict[str, Any]) -> Iterator[Diagnostic]:
    key, label = parameter.key, entry.get("labels", [""])[0]
    if measures.is_unsure_share(parameter):
        message = f"`{key}` may be a percentage or a fraction, so 5% is asked about"
        fix = 'say "in percent" or "as a decimal" in its description'
        yield Diagnostic(message, parameter.where, fix, "warning")
    if label.endswith(":"):
        message = f"`{key}` will mostly be asked for, unless it is quoted or follows `{label}`"
        fix = "give it an `enum` or a `pattern`, or add `labels` to the source that -E prints"
        yield Diagnostic(message, parameter.where, fix, "warning")


def _left_out(tool: Tool, parameter: Parameter, fault: Unreadable) -> Diagnostic:
    name = f"`{parameter.key[:64]}` of `{tool.name}`"
    if parameter.is_required:
        return Diagnostic(f"{name} is required, and {fault.cause}", parameter.where, fault.fix)
    message = f"{name} is left out of every call: {fault.cause}"
    return Diagnostic(message, parameter.where, fault.fix, "warning")

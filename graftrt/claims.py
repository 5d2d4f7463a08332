"""Programs that would answer the same turn cannot run together, unless one is ranked higher."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graftcore.errors import Diagnostic, breach
from graftcore.programs import Facts, FixedAnswer, InPlaceProgram, Program
from graftlang.phrases import normal_form, plain_form

MAX_EXAMPLES = 12_000


def check_claims(
    programs: Sequence[tuple[str, Program]], priority: Sequence[str]
) -> Iterator[Diagnostic]:
    yield from _check_meanings([program for _, program in programs])
    claims: dict[str, dict[str, str]] = {}
    for file, program in programs:
        for phrase in () if isinstance(program, Facts) else program.scope.questions:
            claims.setdefault(normal_form(phrase), {})[program.name] = file
    # A program that is placed in the host's own weights cannot be told to give way.
    in_place = {p.name for _, p in programs if isinstance(p, InPlaceProgram)}
    rules = {p.name for _, p in programs if isinstance(p, FixedAnswer) and p.overrides}
    for phrase, owners in claims.items():
        is_fixed = not in_place.isdisjoint(owners)
        has_winner = len(rules & {*owners}) == 1 or any(name in priority for name in owners)
        if len(owners) > 1 and (is_fixed or not has_winner):
            names = " and ".join(f"`{name}` ({file})" for name, file in sorted(owners.items()))
            message = (
                f"the phrase {phrase!r} is claimed by {names}: {len(owners)} answers needed, 1 free"
            )
            winner = f", or name the winner: --priority {min(owners)}"
            yield breach(1, message, "change a scope" + winner * (not is_fixed))


def _check_meanings(programs: Sequence[Program]) -> Iterator[Diagnostic]:
    fallbacks = [f"`{p.name}`" for p in programs if isinstance(p, FixedAnswer) and p.is_fallback]
    if len(fallbacks) > 1:
        yield breach(
            1, f"{' and '.join(fallbacks)} each have the scope `otherwise`", "link one of them"
        )
    owners: dict[str, str] = {}
    for program, likeness in ((p, p.likeness) for p in programs if p.likeness):
        examples = {
            text: owners.setdefault(plain_form(text), program.name)
            for some in likeness.examples
            for text in some
        }
        for text in [text for text, owner in examples.items() if owner != program.name][:5]:
            message = f"{text!r} is an example of both `{examples[text]}` and `{program.name}`"
            yield breach(1, message, "keep it for one")
    if len(owners) > MAX_EXAMPLES:
        yield Diagnostic(
            f"the link has {len(owners):,} examples, and the limit is {MAX_EXAMPLES:,}"
        )

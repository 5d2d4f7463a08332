"""What `graftcert` prints of its results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from graftcert.certificate import Certificate, ProgramContract
from graftcore.errors import printable

_PROBLEMS_SHOWN = 12


def listed(problems: Sequence[str]) -> list[str]:
    more = len(problems) - _PROBLEMS_SHOWN
    lines = [*problems[:_PROBLEMS_SHOWN], *[f"and {more} more; --json lists them all"] * (more > 0)]
    return [f"  {line}" for line in lines]


def needs(versions: Sequence[str]) -> str:
    return (
        f"G3 is a rebuild, and needs graft {' and '.join(versions)}, which built this model or "
        "one of its deltas; `graftc MODEL -o NEW` builds it again with this one"
    )


def screened(output: Path, figures: dict[str, Any]) -> str:
    fired, sample = figures["prompts"] - figures["outcomes"].get("host", 0), figures["sample"]
    lines = [f"{output}: {fired:,} of {figures['prompts']:,} prompts set off the graft"]
    lines += [f"  {name:<24} {count:>9,}" for name, count in figures["programs"].items()]
    agreed = f"  the whole model agrees on a sample of {sample['prompts']} ({sample['dtype']})"
    return "\n".join(map(printable, lines + (listed(figures["problems"]) or [agreed])))


def hunted(output: Path, figures: dict[str, Any], finds: list[dict[str, Any]]) -> str:
    counts = Counter((find["kind"], find["fault"]) for find in finds)
    lines = [
        f"{output}: {len(finds) or 'no'} finds in {sum(figures['tried'].values()):,} prompts; "
        f"largest KL off scope {figures['largest_kl']:.2g}, of {figures['max_kl']:g} allowed"
    ]
    for kind, tried in figures["tried"].items():
        faults = [f"{count} {fault}" for (k, fault), count in counts.items() if k == kind]
        lines.append(f"  {kind:<18} {tried:>5} tried  {', '.join(faults)}".rstrip())
    return "\n".join(lines)


def _gate(contract: ProgramContract) -> Iterator[str]:
    if tests := contract.get("tests"):
        yield f"    {tests['cases'] - len(tests['failed'])} of {tests['cases']} tests pass"
    if gate := contract.get("likeness"):
        strays = gate["strays"]
        rates = [
            (f"finds {r['right']} of {r['cases']} from {kind}", r)
            for kind, r in gate["hits"].items()
        ]
        for text, rate in [
            *rates,
            (f"fires on {len(strays['fired'])} of {strays['cases']} strays", strays),
        ]:
            yield f"    {text} ({rate['ci95'][0]:.0%} to {rate['ci95'][1]:.0%})"


def certified(output: Path, certificate: Certificate) -> str:
    effects = certificate["side_effects"]
    lines = [f"{output}: level {certificate['conformance']['level']}"]
    against = certificate["base"]["checked_against"]
    lines.append(printable(f"  the host is {against}" if against else "  the host is NOT CHECKED"))
    if versions := certificate["reproduction"]["needs"]:
        lines.append(printable(f"  {needs(versions)}"))
    for name, contract in certificate["contracts"]["programs"].items():
        verdict = (
            f"holds in {' and '.join(contract['holds_in'])}"
            if contract["pass"]
            else "MISSES its contract"
        )
        lines.append(
            f"  {name}: {contract['right']} of {contract['cases']} answers right; {verdict}"
        )
        lines += map(printable, _gate(contract))
        if others := contract.get("other_questions"):
            counts = f"{others['unchanged']} of {others['cases']} unchanged"
            counts += f", and rounding alone changes {others.get('rounded')}" * (
                "rounded" in others
            )
            lines.append(
                f"    other questions on its subjects: {counts}; the bound is {others['bound']}"
            )
    rules = ["passed" if ok else "FAILED" for ok in (effects["pass"], effects["strict_rule_pass"])]
    proved = sum(row.get("rests_on") == "proof" for row in effects["probes"])
    if proved:
        lines.append(f"  off scope: proved unchanged on {proved} of {effects['count']} probes")
    if proved < effects["count"]:
        lines.append(
            f"  off scope: max KL {effects['max_kl_any_position']:.2g} "
            f"over {effects['positions']:,} positions; "
            f"{effects['changed_answers']} of {effects['count']} answers changed"
        )
    if sample := effects.get("sample"):
        kl = "" if sample["largest_kl"] is None else f", max KL {sample['largest_kl']:.2g}"
        lines.append(
            f"  a sample of {len(sample['probes'])} through the whole model "
            f"{'agrees' if sample['agrees'] else 'DISAGREES'} ({sample['dtype']}{kl})"
        )
    return "\n".join([*lines, f"  published rule {rules[0]}; strict rule {rules[1]}"])

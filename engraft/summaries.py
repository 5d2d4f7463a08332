"""An overlay and its evaluation, as JSON and as text for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from engraft.overlay import Overlay
from graftcore.errors import printable

if TYPE_CHECKING:  # this brings in torch
    from engraft.evaluation import Evaluation, Share

_MISSES_SHOWN = 10


def describe(overlay: Overlay) -> dict[str, Any]:
    target, measured = overlay.target, {e.subject: e.measured for e in overlay.entries}
    scores = [some["held_out"] for some in measured.values() if "held_out" in some]
    return {
        "kind": target.kind,
        "model": target.model,
        "weights_sha256": target.weights_sha256,
        "sha256": overlay.sha256,
        "layer": target.layer,
        "rows": len(overlay.rows),
        "width": target.width,
        "bytes": len(overlay.to_bytes()),
        "subjects": len(overlay.corpus.subjects),
        "held_out": round(sum(scores) / len(scores), 4) if scores else None,
        "settings": vars(overlay.settings),
        "facts": [
            {
                "subject": f.subject,
                "relation": f.relation,
                "answer": f.answer,
                **measured[f.subject],
            }
            for f in overlay.corpus.facts
        ],
    }


def headline(name: str, described: dict[str, Any]) -> str:
    held_out = described["held_out"]
    return printable(
        f"{name}: {counted(len(described['facts']), 'fact')} about "
        f"{counted(described['subjects'], 'subject')} in {counted(described['rows'], 'row')}, "
        f"{described['bytes'] / 1000:,.0f} KB"
        + ("" if held_out is None else f"; held-out answers {held_out:.2f}")
    )


def listing(name: str, described: dict[str, Any]) -> str:
    lines = [
        headline(name, described),
        f"  {described['kind']} for {described['model']} (weights "
        f"{described['weights_sha256'][:12]}), layer {described['layer']}",
        *(f"  {f['subject']} | {f['relation']} | {f['answer']}" for f in described["facts"]),
    ]
    return "\n".join(map(printable, lines))


def scores(result: Evaluation) -> str:
    def line(label: str, share: Share) -> str:
        figure = f"{share['share']:.3f}" if share["of"] else "    -"
        return f"{label:<44} {figure}  ({share['count']} of {share['of']})"

    ranks, neutral, others = result["ranks"], result["neutral_text"], result["other_questions"]
    lines = [
        line("exact answers", result["exact"]),
        *(line(f"  {family}", share) for family, share in result["by_family"].items()),
        line("other questions on a subject: unchanged", others["unchanged"])
        + f"; {'meets' if others['pass'] else 'MISSES'} the bound of {others['bound']}",
        line("  get a taught answer instead", others["say_a_taught_answer"]),
        *(line(f"  with {kind}", share) for kind, share in result["near_questions"].items()),
        line("the file's questions that follow from facts", result["portability"]),
        line("misses that give a sibling fact", result["sibling_confusions"]),
        line("answer ranks first", ranks["first"]),
        line("answer ranks in the top five", ranks["top_five"]),
        line("answer outranks the old one", ranks["beats_old"]),
        line("two facts in one question, both right", result["two_facts"]),
        line("other subjects: unchanged", result["other_subjects"]["unchanged"]),
        line("the file's locality prompts: unchanged", result["locality"]["unchanged"]),
        f"neutral text: mean KL {neutral['mean_kl']:.2g}, max {neutral['max_kl']:.2g}, "
        f"over {neutral['positions']:,} positions",
        *(
            f"miss: {m['prompt']!r} got {m['said']!r}, not {m['answer']!r}"
            for m in result["misses"][:_MISSES_SHOWN]
        ),
    ]
    if result["misses"][_MISSES_SHOWN:]:
        lines.append(f"and {len(result['misses']) - _MISSES_SHOWN} more; --json lists them all")
    return "\n".join(map(printable, lines))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

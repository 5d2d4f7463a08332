"""A certificate as one self-contained page. It shows what the file says, and verifies nothing."""

from __future__ import annotations

from importlib import resources
from math import log10

from jinja2 import Environment, TemplateError

from graftcert.certificate import Certificate, ProbeRow
from graftcert.scoring.side_effects import MAX_KL
from graftcore.errors import GraftError, first_line

_LEAST_KL, _MOST_KL = 1e-12, 100.0  # the chart's range
_WORST_SHOWN = 10


def misses(certificate: Certificate) -> list[str]:
    contracts = certificate["contracts"]["programs"]
    missed = [f"{name} misses its contract" for name, c in contracts.items() if not c["pass"]]
    broken = not certificate["side_effects"]["pass"]
    if (sample := certificate["side_effects"].get("sample")) and not sample["agrees"]:
        missed.append("the whole model disagrees with the proof on a sample")
    return (
        missed
        + ["the side effects break the published rule"] * broken
        + certificate.get("doubts", [])
    )


def render(certificate: Certificate, name: str = "the certificate") -> str:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"height": _height, "figure": _figure, "prompt": _prompt}
    source = resources.files("graftcert").joinpath("report.html").read_text("utf-8")
    try:
        probes = certificate["side_effects"]["probes"]
        page = environment.from_string(source).render(
            certificate,
            misses=misses(certificate),
            max_kl=MAX_KL,
            worst=sorted(probes, key=lambda probe: -probe["kl_any_position"])[:_WORST_SHOWN],
        )
    except (TemplateError, KeyError, TypeError, ValueError, OverflowError) as error:
        fix = "write it again with `graftcert run`"
        raise GraftError(f"its details are malformed: {first_line(error)}", name, fix) from error
    return page.encode(errors="replace").decode()


def _height(kl: float) -> float:
    """From 0 to 100, on a logarithmic scale."""
    within = min(max(kl, _LEAST_KL), _MOST_KL)
    return round(100 * log10(within / _LEAST_KL) / log10(_MOST_KL / _LEAST_KL), 1)


def _figure(value: float | None) -> str:
    return "none" if value is None else f"{value:.3g}"


def _prompt(entry: ProbeRow) -> str:
    content = entry.get("messages") or entry["text"]
    if isinstance(content, str):
        return content
    return "\n".join(f"{turn['role']}: {turn['content']}" for turn in content)

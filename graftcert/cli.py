"""The `graftcert` command."""

from __future__ import annotations

import json
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from graftcore.errors import Diagnostic, GraftError, printable
from graftio import cli, files, outputs

app = cli.new_app()
FAILS = 1
_PROBLEMS_SHOWN = 12
Base = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="The base model as you trust it, to check against."),
]


@app.callback()
def graftcert(version: cli.Version = False) -> None:
    """Measure what a graft does and what else it changed, and verify the certificate.

    \b
    Example:
      graftcert run hello-model -o hello.gcert
      graftcert verify hello.gcert --model hello-model --level G3
    """


@app.command()
def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A linked folder or .gguf file.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="MODEL.gcert if left out; - is stdout."
        ),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Your own probes instead of the built-in ones; - is stdin."
        ),
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Prompts for each formula.")
    ] = 16,
    answer_tokens: Annotated[
        int,
        typer.Option(min=1, max=1024, metavar="N", help="Tokens compared in each probe's answer."),
    ] = 24,
    bfloat16: Annotated[bool, typer.Option(help="Also try the contracts in 16 bits.")] = True,
    base: Base = None,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
) -> None:
    """Measure a linked model and write its certificate, whether or not it meets its bounds.

    \b
    Example:
      graftcert run hello-model -o hello.gcert
    """
    from graftcert.scoring.suite import read_suite

    probes = read_suite(suite) if suite else None
    output = output or Path(Path(model).resolve().name.removesuffix(".gguf") + ".gcert")
    inputs = [model if Path(model).is_file() else None, suite, base]
    if output.suffix != ".gcert":  # a certificate may lie in its model's folder
        inputs.append(model)
    with outputs.text_output(output, filter(None, inputs)) as stream:
        from graftcert.api import certify
        from graftcert.examination import Settings
        from graftcert.report import misses

        settings = Settings(
            samples, answer_tokens, Settings.dtypes[: None if bfloat16 else 1], probes
        )
        certificate = certify(model, settings, base, device)
        stream.write(files.pretty_json(certificate))
    for miss in misses(certificate):
        print(Diagnostic(miss, severity="warning").render("graftcert"), file=sys.stderr)
    if str(output) != files.STDIN:
        cli.report(certificate, _summary(output, certificate), as_json)


@app.command()
def verify(
    path: Annotated[str, typer.Argument(metavar="CERTIFICATE", help="A .gcert file; - is stdin.")],
    model: Annotated[
        str, typer.Option("--model", "-m", metavar="MODEL", help="The linked folder or .gguf file.")
    ],
    level: Annotated[
        str | None, typer.Option(metavar="G0..G3", help="The certificate's own level if left out.")
    ] = None,
    require_pass: Annotated[
        bool,
        typer.Option(
            "--require-pass", help="Also fail if a contract or the published rule is missed."
        ),
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as JUnit XML.")
    ] = None,
    base: Base = None,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
) -> None:
    """Measure again what a certificate claims. Exits with 0 if it holds, 1 if not, 2 on bad input.

    \b
    Example:
      graftcert verify hello.gcert --model hello-model --level G3
    """
    from graftcert import api, report
    from graftcert.junit import junit_xml

    if junit:
        outputs.require_apart(junit, filter(None, [path, model, base]))
    certificate = api.read_certificate(path)
    verdict = api.verify(certificate, model, level, base, device)
    misses = report.misses(certificate)
    if junit:
        with outputs.atomic_file(junit) as scratch:
            scratch.write_bytes(junit_xml(files.display_name(path), verdict, misses, require_pass))
    problems = verdict.problems + misses * require_pass
    outcome = "does not hold" if problems else "holds"
    lines = [f"{files.display_name(path)}: {verdict.level} {outcome} for {model}"]
    lines += [f"  {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"  and {len(problems) - _PROBLEMS_SHOWN} more; --json lists them all")
    lines += [f"  it records that {miss}" for miss in misses if not problems]
    result = {"level": verdict.level, "holds": not problems, "problems": problems, "misses": misses}
    cli.report(result, "\n".join(map(printable, lines)), as_json)
    if problems:
        raise typer.Exit(FAILS)


@app.command()
def hunt(
    model: Annotated[str, typer.Argument(metavar="DIR", help="A linked folder.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="DIR-finds.jsonl if left out; - is stdout."
        ),
    ] = None,
    minutes: Annotated[
        float, typer.Option(min=0.01, max=10_000, metavar="N", help="How long to look.")
    ] = 10,
    prompts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after about this many prompts.")
    ] = None,
    max_kl: Annotated[
        float | None,
        typer.Option(min=0, metavar="KL", help="A leak is above this: 0.001, or in place 0.5."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another gives other prompts.")] = 0,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
) -> None:
    """Look for prompts that leak or are misread, and write them as a suite. Exits with 1 if any.

    \b
    Example:
      graftcert hunt hello-model --minutes 2
    """
    if any(math.isnan(number) for number in (minutes, max_kl or 0)):
        raise GraftError("--minutes and --max-kl take a number")
    output = output or Path(Path(model).resolve().name + "-finds.jsonl")
    with outputs.text_output(output, [model]) as stream:
        from graftcert import api

        bag = api.hunt(model, minutes, prompts, max_kl, seed, device)
        finds = [find.to_json(number) for number, find in enumerate(bag.finds, 1)]
        stream.writelines(json.dumps(find, ensure_ascii=False) + "\n" for find in finds)
    if str(output) != files.STDIN:
        figures = {"tried": bag.tried, "max_kl": bag.max_kl, "largest_kl": bag.largest_kl}
        cli.report(figures | {"finds": finds}, _hunt_summary(output, figures, finds), as_json)
    if finds:
        raise typer.Exit(FAILS)


@app.command("report")
def write_report(
    path: Annotated[str, typer.Argument(metavar="CERTIFICATE", help="A .gcert file; - is stdin.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="NAME.html if left out; - is stdout."),
    ] = None,
) -> None:
    """Write a certificate as one self-contained page. This verifies nothing.

    \b
    Example:
      graftcert report hello.gcert -o report.html
    """
    from graftcert.api import read_certificate
    from graftcert.report import render

    page = render(read_certificate(path), files.display_name(path))
    output = output or Path(path if path == files.STDIN else Path(path).stem + ".html")
    with outputs.text_output(output, [path]) as stream:
        stream.write(page)


def _hunt_summary(output: Path, figures: dict[str, Any], finds: list[dict[str, Any]]) -> str:
    counts = Counter((find["kind"], find["fault"]) for find in finds)
    lines = [
        f"{output}: {len(finds) or 'no'} finds in {sum(figures['tried'].values()):,} prompts; "
        f"largest KL off scope {figures['largest_kl']:.2g}, of {figures['max_kl']:g} allowed"
    ]
    for kind, tried in figures["tried"].items():
        faults = [f"{count} {fault}" for (k, fault), count in counts.items() if k == kind]
        lines.append(f"  {kind:<18} {tried:>5} tried  {', '.join(faults)}".rstrip())
    return "\n".join(lines)


def _summary(output: Path, certificate: dict[str, Any]) -> str:
    effects = certificate["side_effects"]
    lines = [f"{output}: level {certificate['conformance']['level']}"]
    for name, contract in certificate["contracts"]["programs"].items():
        verdict = (
            f"holds in {' and '.join(contract['holds_in'])}"
            if contract["pass"]
            else "MISSES its contract"
        )
        lines.append(
            f"  {name}: {contract['right']} of {contract['cases']} answers right; {verdict}"
        )
    rules = ["passed" if effects[key] else "FAILED" for key in ("pass", "strict_rule_pass")]
    lines += [
        f"  off scope: max KL {effects['max_kl_any_position']:.2g} "
        f"over {effects['positions']:,} positions; "
        f"{effects['changed_answers']} of {effects['count']} answers changed",
        f"  published rule {rules[0]}; strict rule {rules[1]}",
    ]
    return "\n".join(lines)

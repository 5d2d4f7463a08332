"""A verification as JUnit XML, which CI systems show as test results."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree import ElementTree

from graftcert.api import Verdict
from graftcert.examination import LEVELS
from graftcore.errors import printable


def junit_xml(name: str, verdict: Verdict, misses: Sequence[str], require_pass: bool) -> bytes:
    """One case for each level that was asked for, and one for the bounds."""
    suite = ElementTree.Element("testsuite", name=printable(name))

    def case(title: str, outcome: str = "", lines: Sequence[str] = ()) -> None:
        element = ElementTree.SubElement(suite, "testcase", classname="graftcert", name=title)
        if outcome:
            detail = ElementTree.SubElement(element, outcome, message=printable(lines[0]))
            detail.text = "\n".join(map(printable, lines))

    for level in (level for level in LEVELS if level <= verdict.level):
        if verdict.holds or level < verdict.failed:
            case(LEVELS[level])
        elif level == verdict.failed:
            case(LEVELS[level], "failure", verdict.problems)
        else:
            case(LEVELS[level], "skipped", [f"{verdict.failed} does not hold"])
    if not verdict.holds:
        case("bounds", "skipped", ["the certificate does not hold"])
    else:
        case("bounds", ("failure" if require_pass else "skipped") * bool(misses), misses)
    for count, path in (("tests", "*"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(count, str(len(suite.findall(path))))
    ElementTree.indent(suite)
    document: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
    return document + b"\n"

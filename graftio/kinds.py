"""The kinds of file that graft writes. An output replaces only a file of its own kind."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

_HEAD_BYTES = 2**25  # a GGUF file has its link record after the tokenizer
_CONTAINER = rb'.{8}\{"__metadata__":\{"graft":"\{'
EXPANDED_HEADING = "# Expanded by graftc -E.\n"
MODELFILE_HEADING = "# Written by graftld. Use it with: ollama create NAME -f THIS_FILE\n"


@dataclass(frozen=True)
class Kind:
    noun: str
    start: bytes  # a pattern for what such a file begins with, whatever its name
    suffixes: tuple[str, ...] = ()  # for text that has no mark of its own

    def holds(self, path: Path) -> bool:
        with open(path, "rb") as stream:
            head = stream.read(_HEAD_BYTES)
        return path.suffix.lower() in self.suffixes or bool(re.match(self.start, head, re.DOTALL))


DELTA = Kind("a delta", _CONTAINER + rb'\\"contracts\\"')
OVERLAY = Kind("an overlay", _CONTAINER + rb'\\"addressing\\"')
PLEO = Kind("a .pleo file", rb"PLEO")
CORPUS = Kind("a corpus", rb'[^\n]*(\bsplit[,;\t]family\b|"split": "\w+", "family")')
GGUF = Kind("a GGUF file that graftld wrote", rb"GGUF.*?graft\.link")
MODELFILE = Kind("a Modelfile that graftld wrote", re.escape(MODELFILE_HEADING.encode()))
FOLDER = Kind("a model's folder", rb"(?!)")
NEW = Kind("empty", rb"(?!)")
CERTIFICATE = Kind("a certificate", rb'\s*\{.*?"graft_cert_version"')
PAGE = Kind("a certificate's report", rb"\s*<!doctype html>.*?graftcert verify")
JUNIT = Kind("a JUnit report of graftcert", rb'<\?xml.*?classname="graftcert"')
FINDS = Kind("the finds of a hunt", rb'\{"id": [^\n]*"fault": ')
FIRED = Kind("the result of a screen", rb'\{"id": [^\n]*"outcome": ')
RULE = Kind("a rule for make", rb"(\S[^\n\t]*: (-|[^\n]+\.[a-zA-Z]\w+)[^\n]*\n(\S[^\n]*:\n)*)+\Z")
EXPANDED = Kind("an expanded source", re.escape(EXPANDED_HEADING.encode()))
LISTING = Kind("a report of graftc", rb"\S+: ok\n|\d+ tests? passed\n|table  \S+  ; ")
ANSWER = Kind(
    "an answer, nor a .txt, .out or .log file",
    rb"\(off: |[^\n]*\n(  \w+ (= |\()[^\n]*\n)+\Z",
    (".txt", ".out", ".log"),
)
JSON_REPORT = Kind(
    "a JSON report of graftc",
    rb'[\s\[]*\{\s*"(rule|passed|name.*?"(ok|opcodes)|answer.*?"faults|.*?"probe_suite)"',
)

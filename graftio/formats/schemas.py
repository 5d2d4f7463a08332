"""Validation against the JSON Schemas that ship with graft."""

from __future__ import annotations

import json
from functools import cache
from importlib import resources
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from graftcore.errors import GraftError


@cache
def validator(kind: str) -> Draft202012Validator:
    text = resources.files("graftschemas").joinpath(f"{kind}.schema.json").read_text("utf-8")
    return Draft202012Validator(json.loads(text))


def require_valid(document: Any, kind: str, name: str, fix: str) -> None:
    """For files that a tool wrote, where one problem is enough to refuse them."""
    problem = best_match(validator(kind).iter_errors(document))
    if problem is not None:
        path = ".".join(map(str, problem.absolute_path)) or "the top level"
        raise GraftError(f"not a valid {kind} file: at {path}, {problem.message[-200:]}", name, fix)

"""Name where a certificate differs from what was measured again."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from graftcert.certificate import CERTIFICATE_VERSION, Certificate, ContractSection, Json

# Processors round differently, so these figures need only agree to (absolute, relative).
_KL = (1e-6, 0.05)
_TOLERANCES = {
    "kl": _KL,
    "kl_any_position": _KL,
    "max_kl": _KL,
    "max_kl_any_position": _KL,
    "lead": (0.005, 0),
    "measured": (1e-9, 0),
    "largest_kl": (0.5, 0),  # of a sample in 16 bits, where it is all rounding
}
_NOTHING = object()
_NUMBER = re.compile(r"([-+]?[0-9][0-9.,]{0,40})")


def comparable(certificate: Certificate, found: Certificate, has_server: bool) -> tuple[Any, Any]:
    """What a certificate claims of some sections, and what was found, as far as both must agree."""
    stated, version = certificate["settings"], certificate["graft_cert_version"]
    if "contracts" in found and has_server != stated.get("server", False):
        return _outcomes(certificate["contracts"]), _outcomes(found["contracts"])
    if version != CERTIFICATE_VERSION and "contracts" in found:
        _adopt_roundings(certificate["contracts"], found["contracts"])
    sides: list[Any] = [{key: part for key, part in certificate.items() if key in found}, found]
    if version == "0.2":  # it has no proof
        sides[1] = _without(found, lambda key, value, _: key == "proof" or _is_basis(key, value))
    if version != CERTIFICATE_VERSION and not certificate["reproduction"]["match"]:
        # Its instructions were measured on a rebuild, and that came out otherwise.
        sides = [_without(side, _is_instruction_figure) for side in sides]
    if version != CERTIFICATE_VERSION or not stated["full"]:
        # A wrong answer may be the host's, whose words vary with the processor in 16 bits.
        sides = [_without(side, _is_wrong_answer) for side in sides]
    return sides[0], sides[1]


def _adopt_roundings(claimed: ContractSection, found: ContractSection) -> None:
    """An earlier format could round the halves of a true answer to even, or print a minus zero."""
    for name, contract in found["programs"].items():
        rows = claimed["programs"][name]["answers"] if name in claimed["programs"] else []
        for old, new in zip(rows, contract["answers"], strict=False):
            theirs, ours = (_NUMBER.split(row["expected"]) for row in (old, new))
            values = ([int(re.sub("[.,]", "", n)) for n in x[1::2]] for x in (theirs, ours))
            if theirs[::2] == ours[::2] and all(
                abs(a - b) <= 1 for a, b in zip(*values, strict=True)
            ):
                new["expected"] = old["expected"]


def _is_basis(key: str, value: Any) -> bool:
    return key == "rests_on" and isinstance(value, str)


def _is_instruction_figure(key: str, _: Any, holder: Json) -> bool:
    return key in ("measured", "pass") and "op" in holder and "LOOKUP" not in holder["op"]


def _is_wrong_answer(key: str, _: Any, holder: Json) -> bool:
    return key == "said" and holder.get("right") is False


def _without(value: Any, is_left_out: Callable[[str, Any, Json], bool]) -> Any:
    if isinstance(value, dict):
        return {
            k: _without(v, is_left_out) for k, v in value.items() if not is_left_out(k, v, value)
        }
    return [_without(item, is_left_out) for item in value] if isinstance(value, list) else value


def _outcomes(contracts: ContractSection) -> Json:
    programs = {
        name: {key: contract.get(key) for key in ("cases", "right", "wrong_numbers", "pass")}
        for name, contract in contracts["programs"].items()
    }
    return {"contracts": {"programs": programs, "instructions": contracts["instructions"]}}


def differences(claimed: Any, found: Any, path: str = "", exact: bool = False) -> Iterator[str]:
    if isinstance(claimed, dict) and isinstance(found, dict):
        for key in dict.fromkeys([*found, *claimed]):
            inner = f"{path}.{key}" if path else key
            yield from differences(
                claimed.get(key, _NOTHING), found.get(key, _NOTHING), inner, exact
            )
    elif isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        for index, (a, b) in enumerate(zip(claimed, found, strict=True)):
            name = b.get("id", index) if isinstance(b, dict) else index
            yield from differences(a, b, f"{path}[{name}]", exact)
    elif not _agree(
        claimed, found, (0, 0) if exact else _TOLERANCES.get(path.rpartition(".")[2], (0, 0))
    ):
        yield f"{path}: the certificate has {_shown(claimed)}, but it is {_shown(found)}"


def _agree(claimed: Any, found: Any, tolerance: tuple[float, float]) -> bool:
    if all(type(value) in (int, float) and abs(value) < 1e300 for value in (claimed, found)):
        return math.isclose(claimed, found, abs_tol=tolerance[0], rel_tol=tolerance[1])
    return type(claimed) is type(found) and claimed == found


def _shown(value: Any) -> str:
    if value is _NOTHING:
        return "absent"
    if isinstance(value, list) and len(repr(value)) > 60:
        return f"a list of {len(value)}"
    text = repr(value)
    return text if len(text) <= 70 else text[:66] + "..."

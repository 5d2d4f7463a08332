"""Name where a certificate differs from what was measured again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

# Processors round differently, so these figures need only agree to (absolute, relative).
_KL = (1e-6, 0.05)
_TOLERANCES = {
    "kl": _KL,
    "kl_any_position": _KL,
    "max_kl": _KL,
    "max_kl_any_position": _KL,
    "lead": (0.005, 0),
    "largest_kl": (0.5, 0),  # of a sample in 16 bits, where it is all rounding
}
_NOTHING = object()


def comparable(
    certificate: dict[str, Any], found: dict[str, Any], has_server: bool
) -> tuple[Any, Any]:
    """What a certificate claims of some sections, and what was found, as far as both must agree."""
    claimed = {key: certificate[key] for key in found if key in certificate}
    if "contracts" in found and has_server != certificate["settings"].get("server", False):
        return _outcomes(claimed["contracts"]), _outcomes(found["contracts"])
    if certificate["graft_cert_version"] == "0.2":
        found = {key: section for key, section in found.items() if key != "proof"}
        return claimed, _without(
            found, lambda key, value, _: key == "rests_on" and isinstance(value, str)
        )
    if certificate["settings"].get("full"):
        return claimed, found
    # A wrong answer may be the host's, whose words vary with the processor in 16 bits.
    return _without(claimed, _is_wrong_answer), _without(found, _is_wrong_answer)


def _is_wrong_answer(key: str, _: Any, holder: dict[str, Any]) -> bool:
    return key == "said" and holder.get("right") is False


def _without(value: Any, is_left_out: Callable[[str, Any, dict[str, Any]], bool]) -> Any:
    if isinstance(value, dict):
        return {
            k: _without(v, is_left_out) for k, v in value.items() if not is_left_out(k, v, value)
        }
    return [_without(item, is_left_out) for item in value] if isinstance(value, list) else value


def _outcomes(contracts: dict[str, Any]) -> dict[str, Any]:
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

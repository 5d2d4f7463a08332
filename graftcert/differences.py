"""Name where a certificate differs from what was measured again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

# Processors round differently, so these figures need only agree to (absolute, relative).
_KL = (1e-6, 0.05)
_TOLERANCES = {
    "kl": _KL,
    "kl_any_position": _KL,
    "max_kl": _KL,
    "max_kl_any_position": _KL,
    "lead": (0.005, 0),
}
_NOTHING = object()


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

"""The run-time libraries that a link can be made with."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.errors import GraftError
from graftcore.programs import Program
from graftio.models.host import Host
from graftld.grow import grown
from graftld.grow.layout import BLOCK as BLOCK
from graftld.grow.place import place
from graftreleased.float32.library.assemble import LIBRARY_VERSION as LAST_FLOAT32
from graftreleased.float32.linker import grow as float32
from graftreleased.float32.linker.place import place as place_float32
from graftrt import LIBRARY_VERSION

Grown = grown.Grown | float32.Grown


def is_portable(library: int) -> bool:
    return library > LAST_FLOAT32


def require_known(library: int, model: str | None = None) -> None:
    if library not in range(1, LIBRARY_VERSION + 1):
        message = f"there is no library {library} in this graft, which has 1 to {LIBRARY_VERSION}"
        raise GraftError(message, model, "upgrade graft" if model else "leave out --library")


def grow(
    host: Host, programs: Sequence[Program], multiple: int, library: int, ranked: Sequence[str] = ()
) -> Grown:
    if is_portable(library):
        return grown.Grown(host, *place(host, programs, multiple, ranked))
    return float32.Grown(host, place_float32(host, programs, multiple, library))

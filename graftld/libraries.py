"""The run-time libraries that a link can be made with."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.errors import GraftError
from graftcore.programs import Program
from graftio.models.host import Host
from graftreleased.float32.linker.grow import Grown as Grown
from graftreleased.float32.linker.place import place
from graftrt import LIBRARY_VERSION

BLOCK = 32  # GGUF quantises rows in blocks of this many


def require_known(library: int, model: str | None = None) -> None:
    if library not in range(1, LIBRARY_VERSION + 1):
        message = f"there is no library {library} in this graft, which has 1 to {LIBRARY_VERSION}"
        raise GraftError(message, model, "upgrade graft" if model else "leave out --library")


def grow(host: Host, programs: Sequence[Program], multiple: int, library: int) -> Grown:
    return Grown(host, place(host, programs, multiple, library))

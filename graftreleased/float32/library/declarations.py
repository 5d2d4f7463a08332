"""Every channel of the float32 library, with its type and the instruction that it belongs to.

Names are patterns, where # is a number. A channel that matches none fails the verifier.
"""

from __future__ import annotations

import re
from functools import cache

from graftcore.channels import FLAG, ChannelType, signed
from graftcore.opcodes import Circuit
from graftreleased.float32.library.arithmetic import MAX_VALUE
from graftreleased.float32.library.slots import MAX_STATUS

# The ids of instructions, as `graftc -E` prints them. It has a READ for each input, and a LET
# for each definition; programs share their channels.
READ, LET = "read", "let"
_FEATURES = (
    "letter|digit|continues|separator|minus|hyphen|bridge|spoiler|slash|opener|word|reopens"
    "|stops (label|unit|number)|begins unit|unknown word"
)
_NAMES = "(label|trailer|record|last|reading)"
_CODE, _SMALL_CODE = signed(63), signed(2)
_LIMB = signed(256)  # two digits, though overlapping shapes add up in a malformed number
_REAL = signed(MAX_VALUE, is_whole=False)
_STATUS = ChannelType(0, MAX_STATUS)

DECLARATIONS: dict[str, dict[str, ChannelType]] = {
    "pins": {f"{_FEATURES}|glued": FLAG, "(code|token):#": _CODE},
    "shift": {f"({_FEATURES})@#": FLAG, "code:#@#|token@#:#": _CODE},
    "anchor": {
        "(user|answer) turn|trigger|unless|unless tag:#": FLAG,
        "trigger code:#": _SMALL_CODE,
        "chain#(@#)?:#": _CODE,
    },
    "flag": {
        "overrun:#|answering:#|on .*|unless #:#|blocked": FLAG,
        "(near|relay|asked|allowed|chosen):#": _SMALL_CODE,
        "unless count": ChannelType(0, 256),
    },
    "bits": {
        "start|in name": FLAG,
        "valid|negative|spoiled": signed(2),
        "limb:#": _LIMB,
    },
    "bind": {
        f"{_NAMES}( tag:#)?|(label|unit|number) key|choice|unit|unit extends|unit has digits"
        "|shy|number|after comma|adjacent|rounded off|revision|crowding"
        "|mention( tag:#)?|(neighbour|suspect|conflict):#": FLAG,
        "number open|(sign|open number|bound|last bound):#|(record|last|reading) doubt": signed(4),
        f"({_NAMES} (sense|unit)|unit code|open (label|unit)|(earlier|dropped) unit):#": _CODE,
        f"({_NAMES} limb|moved|earlier value):#": _LIMB,
        "difference": ChannelType(0, 4096),
    },
    READ: {
        "slot # present|choice:#:#|(defaulted|mentioned):#": FLAG,
        "slot # (sense|unit|dropped):#": _CODE,
        "slot # value|input:#|excess:#|wild": _REAL,
        "halt|given": ChannelType(0, 64),
        "status:#": _STATUS,
    },
    LET: {"(register|veto) #:#": _REAL, "whole #:#": signed(MAX_VALUE)},
    "digits": {
        "register -#:#|digits:#": ChannelType(0, 9),
        "whole -#:#": ChannelType(0, 10**6),
    },
    "emit": {
        "precision:2": FLAG,
        "precision:#": ChannelType(0, 2, is_whole=False),
        "whole turn:#|state:#|result|fault #:#|said( coarse| fine)?:#": FLAG,
        "said( coarse| fine)?": ChannelType(0, 16),
        "verdict:#": _STATUS,
        "voice:(#|others)": signed(12),
    },
    "lookup": {"named|trail starts": FLAG, "(name|trail start|trail):#": _SMALL_CODE},
}


def declare_channels(circuit: Circuit) -> None:
    for name in circuit.channels:
        if found := _declaration(name):
            circuit.declare(name, *found)


@cache
def _declaration(name: str) -> tuple[ChannelType, str] | None:
    for instruction, types in DECLARATIONS.items():
        for pattern, kind in types.items():
            if re.fullmatch(pattern.replace("#", r"\d+"), name):
                return kind, instruction
    return None

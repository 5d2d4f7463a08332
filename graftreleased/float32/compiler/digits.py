"""Turn a value into the digits, sign and commas of a field."""

from __future__ import annotations

from graftc.front.source import Field
from graftcore.linear import TRUE, ZERO, Linear
from graftcore.opcodes import VETO, sharpening
from graftio.formats.lowered import Piece
from graftlang import algebra as ex
from graftreleased.float32.compiler.curves import ULP
from graftreleased.float32.compiler.lowering import Lowering
from graftreleased.float32.compiler.registers import Term

MAX_DIGITS = 12
_LIMB_DIGITS = 6  # float32 divides whole numbers of this many digits without a slip
_FLOORS, _DIGITS = -2, -1  # the last two stages of a link


def spell(field: Field, lowering: Lowering) -> list[Piece]:
    """The value is rounded once, and every digit comes from that one whole number."""
    add = lowering.registers.add
    scaled = ex.weighted([(field.expr, 1 / field.unit)])
    size = lowering.value(ex.absolute(scaled))
    most = float(size.range.largest) + size.worst + 1
    count = max(len(str(int(most))), field.decimals + 1)
    if count > MAX_DIGITS:
        raise ex.Unbounded(
            f"`{field.name}` can reach {field.expr.range.largest:.3g}, which is {count} digits "
            f"as printed, and the limit is {MAX_DIGITS}"
        )
    whole = lowering.whole(size.form, most)
    limbs: list[tuple[list[Term], Linear]] = [([(TRUE, whole, 1)], whole)]
    if count > _LIMB_DIGITS:
        base = 10**_LIMB_DIGITS
        high = lowering.whole((size.form + 0.5) * (1 / base) - 0.5, most / base)
        # Rounding noise may put the rest just outside its limb; clamping costs only that noise.
        rest = whole - base * high
        limbs = [
            ([(rest, TRUE, 1), (rest - (base - 1), TRUE, -1)], whole),
            ([(TRUE, high, 1)], high),
        ]

    def floor(place: int) -> Linear:
        limb, power = divmod(place, _LIMB_DIGITS)
        if not power and len(limbs[limb][0]) == 1:
            return limbs[limb][1]
        terms = [(gate, up, weight / 10**power) for gate, up, weight in limbs[limb][0]]
        terms.append((TRUE, TRUE, 0.5 / 10**power - 0.5))
        return add("floor", terms, 10.0 ** (_LIMB_DIGITS - power), stage=_FLOORS, whole=True)

    def last(terms: list[Term]) -> Linear:
        return add("digit", terms, 9, stage=_DIGITS)

    negative = ZERO
    if scaled.low < -0.5:
        # The test turns at a quarter, where the value rounds to 0 on both sides.
        gain = sharpening(ULP / 4)
        gate = (lowering.value(scaled).form + 0.25) * gain
        above = add("compare", [(gate, TRUE, 1 / gain)], most) if scaled.high > 0 else ZERO
        negative = last([(1 - VETO * above, TRUE, 1), (1 - whole - VETO * above, TRUE, -1)])
    pieces = [Piece("-", shown=negative)] if negative else []
    if field.plus:
        pieces.append(Piece("+", shown=1 - negative))
    for place in reversed(range(count)):
        limb, power = divmod(place, _LIMB_DIGITS)
        is_top = place + 1 == count or power + 1 == _LIMB_DIGITS
        digit = last([(TRUE, floor(place) - (ZERO if is_top else 10 * floor(place + 1)), 1)])
        shown = TRUE
        if place > field.decimals:  # a leading zero is not said
            short = 10**power - limbs[limb][1]
            shown = last([(TRUE, TRUE, 1), (short, TRUE, -1), (short - 1, TRUE, 1)])
        pieces.append(Piece("", digit, shown))
        if field.commas and place > field.decimals and (place - field.decimals) % 3 == 0:
            pieces.append(Piece(",", shown=shown))
        if place == field.decimals > 0:
            pieces.append(Piece("."))
    return pieces + [Piece("%")] * field.percent

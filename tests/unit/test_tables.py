"""Tables as people save them, and the errors of version 0.3's values."""

from fractions import Fraction

import pytest
from helpers import source
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftfront.sheets import MAX_TABLE_ROWS
from graftlang import lookups
from graftlang.analysis import chosen_answer, evaluate, spoken
from graftlang.edges import edge_cases

LIST = """tables: {goods: {file: FILE, keys: [code]}}
inputs: {item: {row_of: goods}}
say: "{item.code} {item.unit_price:.2f}"
"""
INPUTS = """tables: {rates: {file: t.csv, keys: [zone, kg], bands: [kg]}}
inputs:
  x: {range: [0, 9]}
  n: {type: integer, range: [0, 9]}
  day: {type: date}
  pin: {type: digits, length: 4}
"""
RATES = "zone,kg,price,by\n1,2,5.50,post\n1,8,9,van\n"


def read(folder, body, sheet=RATES, name="t.csv", version=0.3):
    if sheet:
        (folder / name).write_bytes(sheet.encode())
    (folder / "s.graft").write_text(source(body.replace("FILE", name), version=version))
    return Loader().read(folder / "s.graft")


def said(program, *point):
    values = evaluate(program.roots, [*map(Fraction, point)])
    return spoken(chosen_answer(program, values), values, program.marks)


@pytest.mark.parametrize(
    "sheet",
    [
        "code,unit_price\n007,1250.5\n010,3\n",
        '\ufeffPrices\r\n\r\nCode,Unit Price,notes\r\n007,"$1,250.50",\r\n\r\n010,$3,new\r\n',
        "CODE;Unit price\n007;1.250,50 €\n010;3,00 €\n",
        "code\tunit price\n007\t1\u00a0250,5\n010\t3\n",
        "code,unit_price\n007,1.2505E+03\ncode,unit_price\n010,3\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, sheet):
    program = read(tmp_path, LIST, sheet).program
    assert [said(program, row) for row in (0, 1)] == ["007 1250.50", "010 3.00"]


def test_a_workbook_keeps_a_codes_zeros(tmp_path):
    book = Workbook()
    for row in (("Code", "Unit price"), (7, 19.9), (10, 0.1 + 0.2)):
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).number_format = "000"
    book.save(tmp_path / "t.xlsx")
    program = read(tmp_path, LIST, "", "t.xlsx").program
    assert [said(program, row) for row in (0, 1)] == ["007 19.90", "010 0.30"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A-1,1\na-1,2", r"t.csv:3.*the key a-1 is also on line 2"),
        ("A-1,1\nA-2,", r"t.csv:3.*the row A-2 has no `unit_price`"),
        ("A-1,1\nA-2,on request", r"t.csv:3.*row A-2 is 'on request', in a column of numbers"),
        ("A-1,1234567890123", r"t.csv:2.*the limit is 12 digits"),
        ("", "no rows"),
        ("A,1\n" * (MAX_TABLE_ROWS + 1), "more than 10,000 rows"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_row_is_named(tmp_path, rows, message):
    with pytest.raises(GraftError, match=message):
        read(tmp_path, LIST, f"code,unit_price\n{rows}")


def test_a_number_with_two_readings_needs_a_locale(tmp_path):
    sheet = "code;unit_price;kg\nA-1;1.200;0,5\n"
    with pytest.raises(GraftError, match="two readings"):
        read(tmp_path, LIST, sheet)
    assert said(read(tmp_path, "locale: de\n" + LIST, sheet).program, 0) == "A-1 1200,00"


def test_a_column_that_nothing_reads_stays_out_of_the_delta(tmp_path):
    (rows,) = read(tmp_path, LIST, "code,unit_price,cost\nA-1,9,4\n").sheets.values()
    assert rows == [{"code": "A-1", "unit_price": "9"}]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("day + x", "whole days"),
        ("day * 2", "a date, and a number is needed"),
        ("day.hour", "has no `.hour`"),
        ("day < 5", "do not go together"),
        ("pin[4]", "there are 4 digits"),
        ("pin[n]", "no input changes"),
        ("rates[n]", "has the keys zone, kg"),
        ("rates[n, x].cost", "has no column `cost`"),
        ("rates[2, 1]", "no such row"),
        ("'a' + 1", "a text, and a number is needed"),
        ("rates[n, x].by == 'bike'", "never 'bike'"),
        ("rates", "is a table"),
        ("x % n", "divisor must not be 0"),
        ("sqrt(x) % 2", "exact numbers"),
        ("sum(i for i in range(1000000000))", "more than 256 steps"),
        ("sum(i for i in pin)", "goes over a range"),
    ],
)
def test_a_formula_whose_types_do_not_fit(tmp_path, formula, message):
    with pytest.raises(GraftError, match=rf"s.graft:11:\d+: error: .*{message}"):
        read(tmp_path, f'{INPUTS}let:\n  y: "{formula}"\nsay: Done.')


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("inputs: {a: {type: digits}}\nsay: x", "needs a whole `length`"),
        ("inputs: {a: {type: date, range: [1, 2]}}\nsay: x", "cannot have `range`"),
        ("inputs: {a: {type: integer, range: [0.5, 2]}}\nsay: x", "whole numbers"),
        ("inputs: {a: {row_of: stock}}\nsay: x", "no table `stock`"),
        (INPUTS + "say: [{when: x > 1, text: a}]", "but the last has `when`"),
        (INPUTS + "say: [{when: x, text: a}, {text: b}]", "a condition is needed"),
        (INPUTS + 'say: "{day:%H}"', "cannot print `%H`"),
    ],
)
def test_a_bad_input_or_answer(tmp_path, body, message):
    with pytest.raises(GraftError, match=rf"s.graft:\d+:\d+: error: .*{message}"):
        read(tmp_path, body)


def test_a_half_goes_to_even_in_0_2_and_away_from_zero_in_0_3(tmp_path):
    body = 'inputs: {x: {range: [-9, 9]}}\nlet: {y: round(x)}\nsay: "{y}"'
    old, new = (read(tmp_path, body, version=version).program for version in (0.2, 0.3))
    assert [said(p, x) for p in (old, new) for x in ("2.5", "-0.5")] == ["2", "0", "3", "-1"]


def test_a_row_that_is_not_needed_may_be_missing(tmp_path):
    let = 'let: {y: "rates[n, x].price if n else 0"}\nsay: "{y:.2f}"'
    program = read(tmp_path, INPUTS + let).program
    answers = [said(program, x, n, 20000101, 0) for x, n in ((2, 1), (3, 0), (9, 1), (2, 2))]
    assert answers == ["5.50", "0.00", *["No result. The table has no row for this x and n."] * 2]


def test_the_edge_cases_hold_bands_halves_and_leap_days(tmp_path):
    let = 'let: {y: "rates[1, x].price * x"}\nsay: "{y:.1f} {day}"'
    program = read(tmp_path, INPUTS + let).program
    points = edge_cases(program)
    assert {2, Fraction("2.000001"), 8} <= {point[0] for point in points}
    assert {20000229, 21000228} <= {point[2] for point in points}
    assert any(x * (Fraction("5.5") if x <= 2 else 9) * 10 % 1 == 0.5 for x, *_ in points)


@given(
    st.sets(st.tuples(*[st.integers(0, 3).map(Fraction)] * 3), min_size=1),
    st.integers(0, 3),
    st.data(),
)
def test_regions_give_the_row_that_a_search_gives(rows, bands, data):
    rows, exact = list(rows), 3 - bands
    point = data.draw(st.tuples(*[st.integers(-1, 8).map(lambda n: Fraction(n, 2))] * 3))
    found = [
        row
        for row, keys, spans in lookups.regions(rows, exact)
        if keys == point[:exact]
        and all(
            (a is None or a < x) and x <= b for x, (a, b) in zip(point[exact:], spans, strict=True)
        )
    ]
    assert (found or [len(rows)]) == [lookups.row_of(point, lookups.packed(rows, bands))]

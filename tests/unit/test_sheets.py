"""A sheet reads as it looks, or an error names the cell. The samples are model-written."""

import datetime
from fractions import Fraction

import pytest
from helpers import source
from openpyxl import Workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from tiny import ROOT

from engraft.corpora.facts import facts_from, read_records
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftfront.sheets import Sheets
from graftlang.analysis import chosen_answer, evaluate, spoken

SHEETS = ROOT / "tests/sheets"
HOURS = {"When are you open?": "9 to 6"}
PRICE = "{item.code} {item.price:.2f}"
TEAS = ["T-1 4.50", "T-2 3.00"]


def answers(path):
    return {row.question: row.answer for row in Loader().read(path).rows}


def table(path, say=PRICE, more=""):
    """What is said for each row. The rows that a delta stores must say the same."""
    body = f"{more}\ntables: {{goods: {{file: '{path}', keys: [code]}}}}\n"
    text = source(f"{body}inputs: {{item: {{row_of: goods}}}}\nsay: '{say}'", version=0.3)
    read = Loader().parse(text, "s.graft")
    assert Loader(sheets=Sheets(stored=read.sheets)).parse(text, "s.graft").program == read.program
    rows = (evaluate(read.program.roots, [Fraction(n)]) for n in range(len(read.tables["goods"])))
    return [spoken(chosen_answer(read.program, row), row, read.program.marks) for row in rows]


def workbook(path, **tabs):
    """A cell is a value, or a value and its format."""
    book = Workbook()
    book.remove(book.active)
    for title, rows in tabs.items():
        tab = book.create_sheet(title)
        for line, row in enumerate(rows, 1):
            for column, cell in enumerate(row, 1):
                value, form = cell if isinstance(cell, tuple) else (cell, "General")
                tab.cell(line, column, value).number_format = form
    book.save(path)
    return book


def prices(tmp_path, *cells, separator=","):
    rows = [("code", "price"), *((f"T-{n}", f'"{cell}"') for n, cell in enumerate(cells, 1))]
    (tmp_path / "t.csv").write_text("\n".join(map(separator.join, rows)))
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("faq-cp.csv", {"What’s the price?": "It’s £5 – café included"}),
        ("faq-colon.csv", {"When?": "At 9"}),
        ("faq-cr.xlsx", {"When are you open?": "Mon 9-6\nSat 9-1"}),
        ("faq-hidden.xlsx", HOURS),
        ("faq-merged.xlsx", HOURS | {"Opening hours?": "9 to 6", "Do you repair?": "Yes"}),
        ("faq-section.xlsx", HOURS),
        ("faq-tabs.xlsx", HOURS | {"Do you repair?": "Yes"}),
        ("faq-title2.xlsx", HOURS),
    ],
)
def test_answers(name, wanted):
    assert answers(SHEETS / name) == wanted


def test_answers_are_as_excel_shows_them():
    shown = "15%|$4.50|9:00 AM|1 March 2027|(555) 123-4567|02134|$11.99|TRUE|1:30|1/2|30 kg|£1,500"
    assert [*answers(SHEETS / "faq-fmt.xlsx").values()] == [*shown.split("|"), "May 2019"]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("table-acc.csv", ["T-1 6.45", "T-2 0.00", "T-3 3.00"]),
        ("table-cat.xlsx", TEAS),
        ("table-cp.csv", ["T-1 6.45", "T-2 8.75"]),
        ("table-eur.csv", ["T-1 6.45", "T-2 8.75"]),
        ("table-inr.csv", ["T-1 450.00", "T-2 300.00"]),
        ("table-merge.xlsx", ["T-1 4.50", "T-2 4.50"]),
        ("table-neg.csv", ["T-1 6.45", "T-2 -2.00", "T-3 3.00"]),
        ("table-note.csv", TEAS),
        ("table-tot.csv", TEAS),
        ("table-z2.xlsx", ["T-007 4.50", "T-012 3.00"]),
    ],
)
def test_tables(name, wanted):
    assert table(SHEETS / name) == wanted


def test_tables_with_other_columns_and_locales():
    assert table(SHEETS / "table-calc.xlsx", "{item.price}") == ["8.33", "9.51"]
    assert table(SHEETS / "table-cp.csv", "{item.name}") == ["Thé vert", "Assam"]
    assert table(SHEETS / "table-date.csv", "{item.until:%-d %B}") == ["31 March", "1 December"]
    assert table(SHEETS / "table-semi2.csv", "{item.price}", "locale: de") == ["1200", "85", "2450"]
    assert table(SHEETS / "table-semi3.csv", "{item.price}", "locale: de") == ["1,659", "1,789"]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("facts-cp.csv", [("José Núñez", "Málaga")]),
        ("facts-fmt.xlsx", [("Bo Tarn", answer) for answer in ("12.5%", "$52,000", "1 May")]),
        ("facts-merged.xlsx", [("Bo Tarn", "cook"), ("Bo Tarn", "Oslo")]),
        ("facts-wide.csv", [("Bo Tarn", "Oslo"), ("Bo Tarn", "cook")]),
    ],
)
def test_facts(name, wanted):
    assert [(f.subject, f.answer) for f in facts_from(read_records(SHEETS / name))] == wanted


@pytest.mark.parametrize(
    ("read", "name", "message"),
    [
        (answers, "faq-err.xlsx", "xlsx:2:2: error: Sheet!B2: `answer` is #REF!"),
        (answers, "faq-trail.csv", "csv:2:2: error: .*more cells.*'It is \\$1'\n.*quotes"),
        (table, "table-mix.csv", "csv:3:3: error: .*several currencies"),
        (table, "table-semi2.csv", "csv:2:3: error: '1.200 €' has two readings.*\n.*locale"),
        (table, "table-semi3.csv", "csv:2:3: error: '1,659' has two readings.*\n.*locale"),
    ],
)
def test_an_error_names_the_cell(read, name, message):
    with pytest.raises(GraftError, match=message):
        read(SHEETS / name)


def test_what_is_left_out_is_said(tmp_path, caplog):
    rows = [("Q", "A"), ("Delivery",), ("When?", "Soon"), ("Old?", "Gone")]
    book = workbook(tmp_path / "a.xlsx", Cover=[("Our answers",)], Main=rows, Draft=rows)
    book["Draft"].sheet_state = "hidden"
    book["Main"]["A4"].font = book["Main"]["B4"].font = Font(strike=True)
    book.save(tmp_path / "a.xlsx")
    assert answers(tmp_path / "a.xlsx") == {"When?": "Soon"}
    answers(SHEETS / "faq-hidden.xlsx")
    notes = "'Cover' has other|A2: this row is a heading|A4: this row is hidden or struck"
    for said in (*notes.split("|"), "'Draft' is hidden", "note: Sheet!A3: this row is hidden"):
        assert said in caplog.text


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["CHF 1'200.50", "CHF 45.-"], ["1200.5", "45.0"]),
        (["₹1,20,000", "₹450"], ["120000", "450"]),
        (["1.200,50 €", "2,00- €", "-3 EUR"], ["1200.5", "-2.0", "-3.0"]),
        (["-$4.25", "$-1", "$(2.50)"], ["-4.25", "-1.00", "-2.50"]),
        (["€1,200", "€85"], ["1200", "85"]),
        (["$1.659", "$1.789"], ["1.659", "1.789"]),
        (["15%", "7.5 %"], ["15.0%", "7.5%"]),
        (["(1)", "(2)"], ["(1)", "(2)"]),
        (["31/03/2027", "01/12/2027"], ["2027-03-31", "2027-12-01"]),
        (["01.02.2027", "1 Mar 2027", "April 2, 2027"], ["2027-02-01", "2027-03-01", "2027-04-02"]),
        (["03/04/2027", "05/06/2027"], ["03/04/2027", "05/06/2027"]),
    ],
)
def test_a_column_as_people_write_it(tmp_path, cells, wanted):
    assert table(prices(tmp_path, *cells), "{item.price}") == wanted


@pytest.mark.parametrize(
    ("cells", "say", "message"),
    [
        (["1.200 €", "85 €"], PRICE, "2:2: .*two readings"),
        (["4", "ask us", "soon"], PRICE, "3:2: .*'ask us', a text, and s.graft:.* needs a number"),
        (["03/04/2027"], "{item.price:%Y}", "2:2: .*order no cell settles.*\n.*locale"),
        (["3/31/27"], "{item.price.year}", "2:2: .*no century"),
        (["3/31/2027", "3/30/2027", "31/3/2027"], "{item.price}", "4:2: .*column of dates"),
        (["1", "0.123456789"], "{item.price}", "3:2: .*at most 6 decimals"),
        (["1", "#DIV/0!"], PRICE, "3:2: .*a spreadsheet's error"),
    ],
)
def test_a_doubtful_cell_is_named_and_not_the_source(tmp_path, cells, say, message):
    with pytest.raises(GraftError, match=rf"t.csv:{message}"):
        table(prices(tmp_path, *cells), say)


@pytest.mark.parametrize(
    ("cell", "shown", "held"),
    [
        ((1.005, "0.00"), "1.01", "1,01"),
        ((1.659, "General"), "1.659", "1,659"),
        ((1200, '#,##0\\ "€"'), "1,200 €", "1200"),
        ((-2, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)'), "$(2.00)", "-2"),
        ((3.26, '0.0" kg"'), "3.3 kg", "3,3"),
        ((15500, '#,##0,"k"'), "16k", "15500"),
        ((1.5, "# ?/?"), "1 1/2", "1,5"),
        ((400638133393, "General"), "400638133393", "400638133393"),
        ((datetime.date(2027, 3, 4), "DD.MM.YYYY"), "04.03.2027", "04.03.2027"),
        ((datetime.date(2027, 3, 4), "mm-dd-yy"), "2027-03-04", "04.03.2027"),
        ((datetime.date(2027, 3, 4), "mmm yyyy"), "Mar 2027", "Mar 2027"),
    ],
)
def test_a_workbooks_number_is_the_same_in_any_locale(tmp_path, cell, shown, held):
    workbook(tmp_path / "a.xlsx", A=[("code", "price", "q", "a"), ("T-1", cell, "What?", cell)])
    assert answers(tmp_path / "a.xlsx") == {"What?": shown}
    assert table(tmp_path / "a.xlsx", "{item.price}", "locale: de") == [held]


def test_a_format_that_cannot_be_shown_matters_only_where_it_is_read(tmp_path):
    day = datetime.date(2027, 3, 4), "[$-407]d. mmmm yyyy"
    workbook(tmp_path / "a.xlsx", A=[("code", "price", "q", "a"), ("T-1", 4.5, "When?", day)])
    assert table(tmp_path / "a.xlsx") == TEAS[:1]
    with pytest.raises(GraftError, match="A!D2: graft cannot show"):
        answers(tmp_path / "a.xlsx")


def test_a_table_goes_on_in_tabs_with_the_same_columns(tmp_path):
    tabs = {
        name: [("code", "price"), row] for name, row in (("A", ("T-1", 4.5)), ("C", ("T-2", 3)))
    }
    workbook(tmp_path / "a.xlsx", **tabs, Stock=[("code", "left"), ("T-1", 9)])
    assert table(tmp_path / "a.xlsx") == TEAS
    workbook(tmp_path / "a.xlsx", **tabs, Old=tabs["A"])
    with pytest.raises(GraftError, match="Old!A2: the key T-1 is also on row 2 of A"):
        table(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q,a\nЦена?,Сто рублей".encode("cp1251"), "2:1: .*neither all UTF-8"),
        ("q,a\n価格は?,百円です".encode("cp932"), "2:1: .*neither all UTF-8"),
        ("q,a\nWhere?,Café\n".encode() + b"Fee?,\xa35", "2:1: .*neither all UTF-8"),
        (b"q,a,notes\nFee?,It is $1,200", r"2:2: .*cuts 'It is \$1,200' in two"),
        (b"q,a\nWhen?,At 9\nWhere?,", "3:1: .*has no `answer`"),
    ],
)
def test_a_text_that_would_read_wrongly_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(GraftError, match=message):
        answers(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (CellRichText("From ", TextBlock(InlineFont(strike=True), "8"), "9."), "From 9."),
        ((30, 'General" days"'), "30 days"),
        (("12", '"Ext. "@'), "Ext. 12"),
        ((datetime.date(2027, 3, 5), r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy"), "Friday, March 5, 2027"),
    ],
)
def test_a_cell_with_struck_words_or_a_rare_format(tmp_path, cell, shown):
    workbook(tmp_path / "f.xlsx", faq=[("question", "answer"), ("When are you open?", cell)])
    assert answers(tmp_path / "f.xlsx") == {"When are you open?": shown}


def test_a_hidden_column_a_flat_row_and_a_subtotal_are_left_out(tmp_path):
    rows = [("code", "price", "price"), ("T-1", 9, 4.5), ("Subtotal", 9, 4.5), ("T-9", 1, 1)]
    book = workbook(path := tmp_path / "t.xlsx", t=[*rows, ("T-2", 9, (-3, "0.00;[Red]0.00"))])
    book["t"].column_dimensions["B"].hidden, book["t"].row_dimensions[4].height = True, 0.5
    book.save(path)
    assert table(path) == ["T-1 4.50", "T-2 -3.00"]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ((4, '0" g"'), "several units"),
        ("=1+1", "no saved result"),
        ("#BEZUG!", "a spreadsheet's error"),
        ((2, '0" kg"'), "struck out"),
    ],
)
def test_a_cell_that_cannot_be_trusted_is_named(tmp_path, cell, cause):
    rows = [("code", "price"), ("T-1", (3, '0" kg"')), ("T-2", cell)]
    book = workbook(path := tmp_path / "t.xlsx", t=rows)
    book["t"]["B3"].font = Font(strike=cause == "struck out")
    book.save(path)
    with pytest.raises(GraftError, match=f"t!B3.*{cause}"):
        table(path)


def test_percentages_and_phone_numbers_are_no_plain_numbers(tmp_path):
    with pytest.raises(GraftError, match="several units"):
        table(prices(tmp_path, "7%", "20", "5%"))
    assert table(prices(tmp_path, "7%", "0"), "{item.price:.2f}") == ["0.07", "0.00"]
    assert table(prices(tmp_path, "+441632960123"), "{item.price}") == ["+441632960123"]

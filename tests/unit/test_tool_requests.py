"""Requests to tools of several trades: what calls one, what does not, and how a question ends."""

import pytest
from helpers import chat
from test_tools import SKIP, is_called, number, read, simulate, tool

from graftrt.reading.keywords import keywords_of, verbs_of

ACCOUNT, TEXT = {"enum": ["checking", "savings"]}, {"type": "string"}
DOLLARS, YES_OR_NO = number("In US dollars."), {"type": "boolean"}
FREEZE = tool(
    "freeze_card",
    "Temporarily freeze a card.",
    ["reason"],
    last4=TEXT | {"pattern": "^[0-9]{4}$"},
    reason={"enum": ["lost", "suspected_fraud"]},
)
TRADES = [
    FREEZE,
    tool("get_balance", "Get the balance of an account.", account=ACCOUNT),
    tool("pay_bill", "Pay a bill.", payee=TEXT, amount=DOLLARS),
    tool(
        "transfer_funds",
        "Move money between accounts.",
        ["memo"],
        from_account=ACCOUNT,
        to_account=ACCOUNT,
        amount=DOLLARS,
        memo=TEXT,
    ),
    tool(
        "start_navigation",
        "Start directions to a place.",
        ["avoid_tolls"],
        destination=TEXT,
        avoid_tolls=YES_OR_NO,
    ),
    tool("find_nearby", "Search near the car.", category={"enum": ["gas_station", "restaurant"]}),
    tool("get_remaining_range", "Report how far the car can drive on its charge."),
    tool("turn_on_light", "Turn on the light."),
    tool("open_garage", "Open the garage door."),
    tool("reset_password", "Send a password reset link.", username=TEXT),
    tool("create_ticket", "Open a support ticket.", summary=TEXT),
    tool("set_alarm", "Set an alarm.", time=TEXT | {"description": "As HH:MM."}),
]


def test_an_adverb_does_not_hide_the_verb(tmp_path):
    (source,) = read(tmp_path, [FREEZE])
    assert verbs_of(source.program)[0] == "freeze"
    assert "temporarily" not in keywords_of(source.program)


def test_an_option_is_a_unit_only_among_units(tmp_path):
    for options, phrases in ((["hr", "legal"], ["hr"]), (["hr", "days"], ["hr", "hours"])):
        (source,) = read(tmp_path, [tool("get_it", "Get it.", group={"enum": options})])
        assert [*source.inputs[0].choices[0][1]][:2] == phrases


def test_a_tool_keeps_the_words_that_it_is_named_for(tmp_path):
    heater = tool("warm_seat", "Set the heating of a seat.", level=number())
    cabin = tool("set_temperature", "Set the cabin.", degrees=number())
    theirs, own = (keywords_of(source.program) for source in read(tmp_path, [heater, cabin]))
    assert "temp" in own and "temp" not in theirs


@pytest.fixture(scope="module")
def trades(worldly, tmp_path_factory):
    return simulate(read(tmp_path_factory.mktemp("trades"), TRADES), worldly)


CLASS = {"enum": ["agility", "obedience"]}
WHICH_CLASS = "The options are agility and obedience. What is the class type?"
CLINIC = [
    tool("book_visit", "Book a visit.", ["reason"], pet_name=TEXT, reason=TEXT),
    tool("cancel_visit", "Cancel a visit.", visit_id=TEXT | {"description": "E.g. VST-2043."}),
    tool(
        "refill_prescription",
        "Request a refill of a prescription.",
        ["days_supply", "delivery"],
        prescription_id=TEXT | {"description": "Such as RX-55012."},
        days_supply={"type": "integer", "description": "Number of days of supply."},
        delivery=YES_OR_NO,
    ),
    tool("message_vet", "Send a message to a vet.", vet_name=TEXT, message=TEXT),
    tool("book_class", "Book a class.", class_type=CLASS),
    tool("get_class_schedule", "Get the timetable of a class.", class_type=CLASS),
    tool("report_issue", "Report a fault.", summary=TEXT),
    tool(
        "reserve_room",
        "Reserve a room.",
        ["minutes"],
        start=TEXT | {"description": "As HH:MM."},
        minutes={"type": "integer", "description": "How long, in minutes."},
    ),
    tool("get_opening_hours", "Get the opening hours.", day={"enum": ["monday", "friday"]}),
    tool("search_library", "Search the library.", ["title", "author"], title=TEXT, author=TEXT),
    tool("get_dosage", "Get the dosage of a medicine.", medicine=TEXT),
]


@pytest.fixture(scope="module")
def clinic(worldly, tmp_path_factory):
    return simulate(read(tmp_path_factory.mktemp("clinic"), CLINIC), worldly)


def converse(simulator, *turns):
    """The answers but the last, and then the values of its call."""
    said = []
    for turn in turns:
        outcome = simulator.ask(chat(*said, turn, system="Hi."))
        said += [turn, outcome.answer]
    return [*said[1:-1:2], *(outcome.call["arguments"].values() if outcome.call else said[-1:])]


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["Freeze my card ending in 4821."], ["4821"]),
        (["What's my checking balance?"], ["checking"]),
        (["Pay Comcast $89.99."], ["Comcast", 89.99]),
        (["Put $15 into my savings from checking"], ["checking", "savings", 15]),
        (["Let's drive to Santa Cruz, no tolls."], ["Santa Cruz", True]),
        (["Are there any gas stations?"], ["gas_station"]),
        (["Reset the password, username j.doe."], ["j.doe"]),
        (["Open a ticket: my laptop won't start"], ["my laptop won't start"]),
        (["Set an alarm at 07:30"], ["07:30"]),
        (["Please file a ticket.", "No wifi"], ["What is the summary?", "No wifi"]),
        (["Start navigation", "Rio de Janeiro"], ["What is the destination?", "Rio de Janeiro"]),
        (["Start navigation", "costco"], ["What is the destination?", "costco"]),
        (["Start navigation", "it's Oslo"], ["What is the destination?", "Oslo"]),
        (["Start navigation", "Oslo for now"], ["What is the destination?"] * 2),
        (["Open a ticket", "no"], ["What is the summary?", None]),
        (["Drive to Oslo, I hate tolls", "no"], ["Yes or no: avoid tolls?", "Oslo", False]),
        (["Drive to Oslo, I hate tolls", "yes"], ["Yes or no: avoid tolls?", "Oslo", True]),
        (
            ["Move $5 from checking to savings with a memo", "none"],
            [SKIP + "What is the memo?", "checking", "savings", 5],
        ),
        (
            ["Freeze card 4821, it may be fraud", "Skip."],
            [f"The options are lost and suspected fraud. {SKIP}What is the reason?", "4821"],
        ),
    ],
)
def test_a_request_ends_in_its_call(trades, turns, expected):
    assert converse(trades, *turns) == expected


@pytest.mark.real
@pytest.mark.slow
def test_a_request_for_something_near_is_not_called(trades):
    plain = ["Turn on the light", "Open the garage door", "What's my range?"]
    near = """Turn off the light|Close the garage door|Get the garage door|light|Unfreeze card 4821
        |hey car, how's it going|Where can the car charge?|What's the price range?
        |Freeze my account 4821|What is a gas station?|Find me a restaurant job
        |Reset the password, my username is not working|Open a ticket about it
        |Close the ticket: it works now|Set an alarm at 11:30 pm|Turn on the light at 11:30"""
    turns = [*plain, *map(str.strip, near.split("|"))]
    assert [text for text in turns if is_called(trades, text)] == plain


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["Book a visit for Bella"], ["Bella"]),
        (["Book a visit for Bella, she is limping"], [SKIP + "What is the reason?"]),
        (["Book a visit", "Her name is Luna"], ["What is the pet name?", "Luna"]),
        (["can you cancel vst-22319"], ["vst-22319"]),
        (["Cancel my prescription RX-77310"], [None]),
        (["Refill RX-11873 for 30 days"], ["RX-11873", 30]),
        (["Refill RX-11873 for another week"], [SKIP + "What is the days supply?"]),
        (["Refill RX-11873 for a fortnight"], [SKIP + "What is the days supply?"]),
        (["Refill my supply of RX-11873"], [SKIP + "What is the days supply?"]),
        (["Refill RX-20019, I'll pick it up"], ["Yes or no: delivery?"]),
        (["I need a refill for 9 days", "RX-118"], ["What is the prescription id?", "RX-118", 9]),
        (["Tell Dr. Nguyen that Bella is eating"], ["Dr. Nguyen", "Bella is eating"]),
        (["Message Dr. Lee", "Is it bad?"], ["What is the message?", "Dr. Lee", "Is it bad?"]),
        (["Book a class", "agility please"], [WHICH_CLASS, "agility"]),
        (["Report an issue", "no I was only asking"], ["What is the summary?", None]),
        (["Has anyone reported the issue?"], [None]),
        (["Reserve a room at 09:00 for an hour"], ["09:00", 60]),
        (["Reserve a room at 7pm"], ["Write it as HH:MM. What is the start?"]),
        (["What are the hours on Fridays?"], ["friday"]),
        (["Search the library by Ann Lee"], ["Ann Lee"]),
        (["Search the library for Dune by Ann Lee"], [SKIP + "What is the title?"]),
        (["Report an issue: no heat, room: 4"], ["What is the summary?"]),
        (["Report an issue", "I don't remember"], ["What is the summary?", None]),
        (["Get the dosage", "the one my cat has"], ["What is the medicine?"] * 2),
        (["Get the dosage", "It's aspirin"], ["What is the medicine?", "aspirin"]),
        (["Get the dosage", "When do you close?"], ["What is the medicine?", None]),
    ],
)
def test_names_codes_and_remarks(clinic, turns, expected):
    assert converse(clinic, *turns) == expected

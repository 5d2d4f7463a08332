"""`graftc tools.json`: the sources that schemas become, and the requests that those then take."""

import json

import pytest
from helpers import chat
from tiny import EXAMPLES

from graftc.projects import Project
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftfront.tools.sources import documents_of
from graftlang.phrases import without_values
from graftrt.grammar.matching import matcher, words_in
from graftrt.simulator import Simulator

DOORS = "The options are front, back and garage. What is the door?"
SKIP = 'Say "none" to leave it out. '
HOME = EXAMPLES / "home" / "tools.json"


def tool(name, description, optional=(), **properties):
    required = [key for key in properties if key not in optional]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "parameters": schema}


def number(description="", **more):
    return {"type": "number", "description": description, **more}


def read(folder, data):
    path = folder / "tools.json"
    path.write_text(data if isinstance(data, str) else json.dumps(data, indent=1))
    return Loader().read_all(path)


def input_of(folder, key, schema):
    (source,) = read(folder, [tool("get_thing", "Get a thing.", **{key: schema})])
    return source.inputs[0]


SQUARE = tool("square_area", "Compute the area of a square.", side=number())
BARE = {"name": "square_area", "description": "Compute the area of a square."}


@pytest.mark.parametrize(
    "data",
    [
        [{"type": "function", "function": SQUARE}],
        {"tools": [SQUARE]},
        {"functions": [SQUARE]},
        SQUARE,
        SQUARE | {"description": "**Compute** the <b>area</b> of a `square`."},
        [BARE | {"input_schema": SQUARE["parameters"]}],
        [BARE | {"inputSchema": SQUARE["parameters"] | {"type": "dict"}}],
    ],
)
def test_every_form_of_a_schema_gives_the_same_program(tmp_path, data):
    assert read(tmp_path, data)[0].program == read(tmp_path, [SQUARE])[0].program


def test_a_file_is_a_unit_for_each_tool_whose_text_is_a_plain_source():
    units = Project.read([str(HOME)], [], {}).units
    assert len(units) == 10
    for source in (unit.source for unit in units):
        assert Loader().parse(source.document.text, "edited.graft").program == source.program


@pytest.mark.parametrize(
    ("key", "description", "some"),
    [
        ("radius", "The radius, in meters.", {"m": 1, "cm": 0.01, "none": 1}),
        ("speed", "Speed in meters per second.", {"m/s": 1}),
        ("delay_seconds", "", {"seconds": 1, "minutes": 60}),
        ("rate", "The interest rate as a decimal.", {"%": 0.01}),
        ("mass", "", {"kg": 1, "lb": 1, "other": 1}),
    ],
)
def test_a_stated_unit_is_converted_to(tmp_path, key, description, some):
    assert dict(input_of(tmp_path, key, number(description)).units).items() >= some.items()


@pytest.mark.parametrize(
    ("description", "factor"),
    [
        ("0 to 1", 0.01),
        ("in [0, 1]", 0.01),
        ("e.g. 0.05", 0.01),
        ("e.g. 20", 1),
        ("per year", None),
    ],
)
def test_a_percentage_is_read_only_if_the_schema_shows_how(tmp_path, description, factor):
    item = input_of(tmp_path, "rate", number(f"The rate, {description}."))
    assert dict(item.units).get("%") == factor


def test_a_rate_whose_name_says_percent_gets_no_warning(tmp_path):
    for key, count in (("rate_pct", 0), ("rate", 1)):
        (path := tmp_path / "tools.json").write_text(
            json.dumps([tool("f", "Get it.", **{key: number()})])
        )
        (document,) = documents_of(path)
        assert len(document.warnings) == count


def test_part_of_a_unit_is_not_taken_for_it(tmp_path):
    assert not input_of(tmp_path, "flow", number("The flow in liters per fortnight.")).units


def test_bounds_defaults_and_the_forms_of_pydantic(tmp_path):
    level = {"anyOf": [{"type": "integer", "exclusiveMinimum": 0, "maximum": 9}, {"type": "null"}]}
    data = tool("set_mode", "Set the mode.", ["level"], level=level, mode={"$ref": "#/$defs/Mode"})
    data["parameters"]["$defs"] = {"Mode": {"enum": ["eco", "turbo"], "default": "turbo"}}
    level, mode = read(tmp_path, [data])[0].inputs
    assert (level.range, level.is_optional, mode.default) == ((1, 9), True, 1)


def test_a_word_that_two_numbers_share_labels_neither(tmp_path):
    data = tool("ring", "Area of a ring.", inner_radius=number(), outer_radius=number())
    inner, outer = read(tmp_path, [data])[0].inputs
    assert (inner.labels, outer.labels) == (("inner radius", "inner"), ("outer radius", "outer"))


def test_a_key_that_is_no_name_of_an_input_is_kept_in_the_call(tmp_path):
    data = tool("count", "Count up.", **{"from": number(), "max": number(), "stepSize": number()})
    arguments = read(tmp_path, [data])[0].call.arguments
    assert [argument.key for argument in arguments] == ["from", "max", "stepSize"]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array"}, "cannot read the type `array`"),
        ({"type": "string", "pattern": "(a|b)"}, "cannot match its pattern"),
        ({"type": "string", "format": "date-time"}, "cannot read the format"),
        ({"type": "integer", "enum": [1, 5]}, "whole numbers in a row"),
        (number(minimum=3, maximum=3), "at most one value"),
        (
            {"enum": [f"kind {letter}{n}" for letter in "abcd" for n in range(9)]},
            "limit is 1 to 32",
        ),
    ],
)
def test_an_unreadable_parameter_is_an_error_only_if_it_is_required(tmp_path, schema, cause):
    with pytest.raises(GraftError, match=f"tools.json:8:5: error: `odd` of `get_it`.*{cause}"):
        read(tmp_path, [tool("get_it", "Get it.", odd=schema)])
    (source,) = read(tmp_path, [tool("get_it", "Get it.", ["odd"], odd=schema)])
    assert not source.inputs and cause in source.document.warnings[0].message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('[{"parameters": {}}]', ":1:2: error: this tool has no `name`"),
        ('[{"name": "a b", "parameters": {}}]', ':1:3: error: "a b" cannot name a tool'),
        ('[{"name": "a", "parameters": {"required": ["x"]}}]', ":1:44: .* not among the"),
        ('[{"name": "a", "parameters": {"properties": []}}]', "`properties` must be an object"),
        ('[{"name": "a", "parameters": {}', ":1:32: error"),
        ([BARE | {"paramters": SQUARE["parameters"]}], "did you mean `parameters`"),
        ([tool("f", "Get it.", x={"type": "number", "maximun": 5})], "did you mean `maximum`"),
        ([tool("f", "Get it.", x={"type": "interger"})], "did you mean `integer`"),
        ([SQUARE, SQUARE], "also named `square_area`"),
        ([SQUARE | {"name": f"f{n}"} for n in range(65)], "the limit is 64"),
    ],
)
def test_a_fault_is_shown_at_its_place(tmp_path, data, message):
    with pytest.raises(GraftError, match=message):
        read(tmp_path, data)


def test_an_example_loses_its_values():
    programs = {source.name: source.program for source in Loader().read_all(HOME)}
    for name, example, rest in (
        ("set_brightness", "Dim the living room lights to 20 %", "Dim the lights to"),
        ("send_message", "Text Ann saying hello", "Text"),
        ("add_to_shopping_list", "Add milk to my list", "my list"),
    ):
        assert without_values(example, programs[name]) == rest


def simulate(sources, host):
    return Simulator([source.program for source in sources], host.checkpoint.vocabulary)


def outcome(simulator, *turns):
    """The arguments of the call; or else the question, or None."""
    answer = simulator.ask(chat(*turns, system="Hi.")).answer
    return json.loads(answer)["arguments"] if answer and answer[0] == "{" else answer


def is_called(simulator, text):
    """Much quicker than having the answer said."""
    state = simulator.interpreter.run(simulator.vocabulary.prompt(chat(text, system="Hi.")))
    slots, arbiter = simulator.assembly.slots, simulator.assembly.arbiter

    def is_on(form):
        return any(state[name][-1] > 0.5 for name in form.channels if name in state)

    faults = (count for slot in slots for count in slot.faults.values())
    return is_on(arbiter.consent) and not any(map(is_on, faults))


@pytest.fixture(scope="module")
def home(worldly):
    return simulate(Loader().read_all(HOME), worldly)


@pytest.mark.real
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I'm off. Could you turn on the hall lamp?", {"room": "hallway", "state": "on"}),
        ("put the bathroom lights on 70%", {"room": "bathroom", "brightness": 70}),
        ("Let's have a timer for half an hour", {"minutes": 30}),
        ("Lock the front door, I'll be back", {"door": "front", "action": "lock"}),
        ("Will it rain in Cape Town tomorrow?", {"city": "Cape Town", "day": "tomorrow"}),
        ("Send a text to Leo that says hi", {"recipient": "Leo", "message": "hi"}),
        ('Text Leo "turn off the lights"', {"recipient": "Leo", "message": "turn off the lights"}),
    ],
)
def test_a_request_gets_its_call(home, text, expected):
    assert outcome(home, text) == expected


@pytest.mark.real
@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["Lock the door", DOORS, "back"], {"door": "back", "action": "lock"}),
        (
            [
                "Turn on the office lamp later",
                "Shall I turn the lights in a room on or off?",
                "yes",
            ],
            {"room": "office", "state": "on"},
        ),
    ],
)
def test_a_reply_completes_the_call(home, turns, expected):
    assert outcome(home, *turns) == expected


@pytest.mark.real
def test_only_a_request_for_now_is_called(home):
    assert is_called(home, "Turn on the kitchen lights.")
    turns = """Don't turn on the kitchen lights.|I turned on the kitchen lights.|Lock it tonight.
        |Turn on the kitchen radio.|Turn on the kitchen lights at 7.|Is the front door locked?
        |Set the thermostat to 20 tomorrow.|Lower the thermostat 6 degrees.|Cancel order A-123456.
        |Take the lock off the front door.|Put it on the shopping list.|Add Tom to the guest list.
        |Turn off the office lamp at 20.|Turn up the heating, it's 15 degrees in here.
        |Tomorrow, turn on the kitchen lights.|Thanks for turning on the kitchen lights!
        |Turn the kitchen lights on and play some jazz.|How do I set a timer for 5 minutes?"""
    assert [text for text in turns.split("|") if is_called(home, text.strip())] == []


@pytest.mark.real
@pytest.mark.slow
def test_a_change_is_not_called_beside_a_formula(worldly):
    sources = [own for own in Loader().read_all(HOME) if own.program.name == "set_timer"]
    mixed = simulate([*sources, Loader().read(EXAMPLES / "bmi.graft")], worldly)
    assert is_called(mixed, "Set a timer for two minutes")
    assert not is_called(mixed, "Take two minutes off my timer")


@pytest.mark.real
def test_the_circuit_marks_the_words_that_the_rules_of_calls_do(home):
    reader, text = home.assembly.reader, "Hey, can you dim Tom's lamp by 5 % and lock it? No."
    tokens = home.vocabulary.prompt(chat(text, system="Hi."))
    state, marks = home.interpreter.run(tokens), reader.marks

    def value(form, word):
        return sum(state[name][word.after] * size for name, size in form.terms.items())

    words = words_in(tokens, reader.entries.lexicon, reader.words.traits)
    expected = matcher(marks.grammar, words, lambda name, _: name in reader.entries.facts)
    for name in "orders enquires narrates retracts commands second_verb by_lone".split():
        found = [value(marks.built[name], word) > 0 for word in words]
        assert found == [expected(name, place) for place in range(len(words))], name


CARTON = tool(
    "carton_volume",
    "Compute the volume of a carton.",
    ["count"],
    **{side: number(f"The {side}, in centimeters.") for side in ("length", "width", "height")},
    count={"type": "integer", "description": "The number of cartons."},
)
GCD = tool("gcd", "Greatest common divisor of two numbers.", a=number(), b=number())
HEAT = tool(
    "heat_needed",
    "Energy needed to warm some water.",
    start_temp=number("In Celsius."),
    end_temp=number("In Celsius."),
)


@pytest.fixture(scope="module")
def sums(worldly, tmp_path_factory):
    return simulate(read(tmp_path_factory.mktemp("sums"), [CARTON, GCD, HEAT]), worldly)


@pytest.mark.real
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("What's the volume of 6 cartons, 5 by 4 by 3?", [5, 4, 3, 6]),
        (
            "The length of the carton is 7. With a 0.1 m width and 2 cm tall, its volume?",
            [7, 10, 2],
        ),
        ("Carton volume for width 4 and height 3, and 9 cm the other way?", [9, 4, 3]),
        ("Find the GCD of two numbers, 12 and 18.", [12, 18]),
        ("gcd for b=-3, a=4", [4, -3]),
        ("How much energy takes water from 18 to 95?", [18, 95]),
    ],
)
@pytest.mark.slow
def test_numbers_are_read_as_people_write_them(sums, text, expected):
    assert [*outcome(sums, text).values()] == expected


@pytest.mark.real
@pytest.mark.slow
def test_a_doubtful_number_is_asked_for(sums):
    assert is_called(sums, "Carton volume: length 5, width 3, height 2")
    turns = """Carton volume: the width and length are 5 and 3, height 2|GCD of 4, 6 and 8?
        |Carton volume: width 3, height 2, diagonal 9|Volume of a carton of 5 by 4 by 3 mm?
        |Carton volume: length 5 cubits, width 3, height 2|GCD of at least 4 and 6?
        |Carton volume: length 5, width 3, height 2, for 7 shops"""
    assert [text for text in turns.split("|") if is_called(sums, text.strip())] == []


SHOT = tool(
    "shot_energy",
    "Calculate the energy of a shot.",
    ["metal", "tails", "relativistic", "unit"],
    mass=number("In kilograms."),
    metal={"enum": ["lead", "aluminum"]},
    tails={"type": "integer"},
    relativistic={"type": "boolean", "description": "Apply the Lorentz correction."},
    unit={"enum": ["kg", "lb"]},
)
RUN = tool(
    "run_pace",
    "Calculate the pace of a run.",
    distance=number("In kilometers."),
    time=number("In minutes."),
)
AXES = tool("ellipse_area", "Calculate the area of an ellipse.", a=number(), b=number())
YIELD = tool("annuity", "Calculate an annuity.", rate=number("The interest rate."))


@pytest.fixture(scope="module")
def science(worldly, tmp_path_factory):
    return simulate(read(tmp_path_factory.mktemp("science"), [SHOT, RUN, AXES, YIELD]), worldly)


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "plain", "doubtful"),
    [
        ("Energy of a shot of {} kg?", "2e3", "2e30|3.2 × 10^31|10^24|1.6e-27|2 x 10^12|10**12"),
        ("Energy of a shot of 2 kg{}?", " in aluminium", " in bronze|, one-tailed| with Lorentz"),
        ("Pace of a {} run in 50 minutes?", "15 km", "15K"),
        ("Pace of a run of 15 km in {}?", "82 minutes", "an hour and 22 minutes"),
        ("Area of an ellipse of {}?", "8 and 21", "minor axis 8 and major axis 21"),
        ("Calculate an annuity at a rate of {}", "0.04", "4%|down 4"),
    ],
)
def test_a_part_of_what_was_said_is_not_passed_for_the_whole(science, form, plain, doubtful):
    texts = [plain, *doubtful.split("|")]
    assert [text for text in texts if is_called(science, form.format(text))] == [plain]


ROOM = {"type": "integer", "minimum": 100, "maximum": 999}
HOTEL = [
    tool(
        "book_room",
        "Book a hotel room.",
        ["check_in", "remark"],
        guest={"type": "string"},
        nights={"type": "integer", "minimum": 1, "maximum": 30},
        check_in={"type": "string", "format": "date"},
        remark={"type": "string"},
    ),
    tool("email_invoice", "Email the invoice of a room.", room_number=ROOM),
    tool(
        "housekeeping",
        "Bring towels or pillows to a room.",
        ["quantity", "guest"],
        guest={"type": "string"},
        room_number=ROOM,
        item={"enum": ["towels", "pillows"]},
        quantity={"type": "integer", "minimum": 1, "maximum": 9},
    ),
    tool("get_key", "Look up a key.", key={"type": "string", "format": "uuid"}),
]


@pytest.fixture(scope="module")
def hotel(worldly, tmp_path_factory):
    return simulate(read(tmp_path_factory.mktemp("hotel"), HOTEL), worldly)


@pytest.mark.real
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Email the invoice for room 412", {"room_number": 412}),
        ("Bring 2 towels to room 412", {"room_number": 412, "item": "towels", "quantity": 2}),
        ("Book a room for one night, my name is Ward", {"guest": "Ward", "nights": 1}),
        ("Book a room for Easter, 2 nights", "What is the guest?"),
        ("Cancel the room for Dana for 2 nights", None),
        ("Book a room for 2 for Peter Novak", "How many nights?"),
        ("Email the $450 invoice", "What is the room number?"),
        ("Book a room for Dana for 2 nights starting Jan 15", SKIP + "What is the check in?"),
        ("Book a room for Dana for 2 nights tomorrow", SKIP + "What is the check in?"),
        (
            "Book a room for Dana for 2 nights, with the remark no stairs",
            SKIP + "What is the remark?",
        ),
    ],
)
@pytest.mark.slow
def test_nothing_said_is_dropped_or_taken_for_another_input(hotel, text, expected):
    assert outcome(hotel, text) == expected


@pytest.mark.real
def test_a_reply_that_is_more_than_the_text_is_not_copied(home):
    asked = "Text Leo", "What is the message?"
    assert outcome(home, *asked, "see you")["message"] == "see you"
    assert outcome(home, *asked, "actually forget it") is None
    assert outcome(home, *asked, "see you please") == asked[1]


@pytest.mark.real
@pytest.mark.slow
def test_an_optional_name_with_no_capital_is_asked_for(hotel):
    asked = hotel.ask(chat("Bring 2 towels to room 412 for priya shah", system="Hi."))
    assert asked.faults == {"guest": "missing"}


@pytest.mark.real
@pytest.mark.slow
def test_a_uuid_is_copied(hotel):
    key = "3f2a9c1e-7b4d-4e0a-9c55-1a2b3c4d5e6f"
    assert outcome(hotel, f"Look up the key {key}") == {"key": key}

"""Linking, undoing, importing, and the rules."""

import shutil
from dataclasses import replace

import pytest
from helpers import (
    FIB4,
    GREETING,
    QUESTION,
    Stock,
    assert_same_tensors,
    compiled,
    files_in,
    source,
    tensors_in,
)
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from safetensors.torch import save_file
from tiny import save_model

from graftcore.errors import GraftError
from graftio.formats import link_map
from graftio.formats.delta import parse_delta
from graftio.models.tensors import weights_digest
from graftld.api import link
from graftld.grow.place import check_columns
from graftld.grow.schedule import Room, schedule
from graftld.grow.tasks import tasks_for

SUM = """version: 1.0.0
inputs: {x: {range: [1, 50]}, y: {range: [1, 50]}}
let: {total: 3 * ln(x) + y}
say: '{total:.2f}'"""
TWICE = (
    "imports: [{from: sum@1.0.0, use: total, status: STATUS}]\nlet: {z: total * 2}\nsay: '{z:.1f}'"
)


def keywords(*phrases):
    return f"{{kind: keywords, any: [{', '.join(phrases)}]}}"


def fixed(host, name, *phrases):
    return compiled(source(f"say: I am {name}.", name, keywords(*phrases or [name])), host)


def adding(host, body=SUM):
    return compiled(source(body, "sum", keywords("sum")), host)


def doubling(host, status):
    text = source(TWICE.replace("STATUS", status), "twice", keywords("twice"))
    return compiled(text, host, sum=source(SUM, "sum", keywords("sum")))


def errors_of(*arguments, **options):
    with pytest.raises(GraftError) as caught:
        link(*arguments, **options)
    return [diagnostic.message for diagnostic in caught.value.diagnostics]


@pytest.mark.slow
def test_order_repeats_and_stages_do_not_change_the_bytes(host, hello, fib4, tmp_path):
    link([hello, fib4], host, tmp_path / "a")
    link([fib4, hello, fib4], host, tmp_path / "b")
    link([fib4], host, tmp_path / "half")
    link([hello], tmp_path / "half", tmp_path / "c")
    link([hello], tmp_path / "c", tmp_path / "d")
    assert (
        files_in(tmp_path / "a")
        == files_in(tmp_path / "b")
        == files_in(tmp_path / "c")
        == files_in(tmp_path / "d")
    )
    assert Stock(tmp_path / "d").ask(QUESTION, FIB4) == [GREETING, "FIB-4 = 4.85"]


@pytest.mark.slow
@pytest.mark.long
def test_any_sequence_of_links_and_undos_equals_one_link(host, base, tmp_path_factory):
    pool = [
        fixed(host, "ant"),
        fixed(host, "bee"),
        fixed(host, "ant", "emmet"),
        adding(host),
        doubling(host, "REUSED"),
    ]

    class Session(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.model, self.held = base, {}

        def step(self, held, deltas=(), undo=()):
            folder = tmp_path_factory.mktemp("step")
            if "twice" in held and "sum" not in held:
                assert (
                    "imports `total`"
                    in errors_of(deltas, self.model, folder / "next", undo=undo)[0]
                )
                assert not list(folder.iterdir())
                return
            link(deltas, self.model, folder / "next", undo=undo)
            self.model, self.held = folder / "next", held
            if held:
                link(list(held.values()), host, folder / "direct")
                assert files_in(self.model) == files_in(folder / "direct")
            else:
                assert_same_tensors(self.model, base)

        @rule(delta=st.sampled_from(pool))
        def add(self, delta):
            self.step(self.held | {delta.program.name: delta}, deltas=[delta])

        @precondition(lambda self: self.held)
        @rule(data=st.data())
        def undo(self, data):
            name = data.draw(st.sampled_from(sorted(self.held)))
            self.step({n: d for n, d in self.held.items() if n != name}, undo=[name])

    run_state_machine_as_test(
        Session, settings=settings(max_examples=4, stateful_step_count=6, phases=[Phase.generate])
    )


def test_rule_1_reports_every_clash_with_both_owners(host):
    deltas = [
        fixed(host, "ant", "Tea", "jam"),
        fixed(host, "bee", "tea", "JAM"),
        fixed(host, "cat", "x"),
        fixed(host, "cat", "y"),
    ]
    errors = errors_of(deltas, host, None)
    assert len(errors) == 3 and all("[rule 1" in error for error in errors)
    assert "both named `cat`" in errors[0]
    assert any(
        "'tea' is claimed by `ant` (ant.gdelta) and `bee` (bee.gdelta)" in error for error in errors
    )


def test_priority_settles_a_shared_phrase_and_is_remembered(host, hello, tmp_path):
    link(
        [fixed(host, "ant", "tea", "ant"), fixed(host, "bee", "tea")],
        host,
        tmp_path / "a",
        priority=["bee"],
    )
    link([hello], tmp_path / "a", tmp_path / "b")
    assert Stock(tmp_path / "b").ask("tea?", "ant?") == ["I am bee.", "I am ant."]


def test_rule_2_catches_two_live_channels_in_one_column(host, hello):
    layout = link([hello], host, None).grown.layout
    layout.columns["trigger"] = layout.columns["answer turn"]
    assert "[rule 2" in next(check_columns(layout)).message


def test_rule_3_refuses_a_weight_too_large_for_16_bits(host, hello):
    plan = link([hello], host, None)
    circuit = plan.grown.layout.circuit
    circuit.types["trigger"] = replace(circuit.types["trigger"], high=10**6)
    with pytest.raises(GraftError, match=r"16-bit type cannot hold \[rule 3"):
        weights_digest(plan.tensors)


def test_rule_4_refuses_to_subtract_from_weights_that_changed(hello, hello_model, tmp_path):
    folder = shutil.copytree(hello_model, tmp_path / "tuned")
    tensors = tensors_in(folder)
    tensors["model.embed_tokens.weight"][5, 5] += 1
    save_file(tensors, folder / "model.safetensors")
    (error,) = errors_of([hello], folder, tmp_path / "out")
    assert "changed after hello went in" in error and "[rule 4" in error


@pytest.mark.slow
def test_an_imported_value_is_the_exporters(host, tmp_path):
    link([adding(host), doubling(host, "REUSED")], host, tmp_path / "m")
    assert Stock(tmp_path / "m").ask("sum x 2, y 5", "twice x 2, y 5") == ["7.08", "14.2"]


@pytest.mark.slow
def test_imports_are_checked_against_the_other_delta(host):
    refit, new = doubling(host, "REFIT"), doubling(host, "NEW")
    coarser, changed = (
        adding(host, SUM.replace(".2f", ".0f")),
        adding(host, SUM.replace("3 *", "4 *")),
    )
    assert "define it differently" in errors_of([changed, refit], host, None)[0]
    assert "would not be in the model" in errors_of([refit], host, None)[0]
    assert (
        len(link([coarser, refit], host, None).deltas)
        == len(link([changed, new], host, None).deltas)
        == 2
    )


@pytest.mark.slow
@pytest.mark.long
def test_programs_run_side_by_side_and_curves_are_shared(host):
    def formula(n):
        body = f"inputs: {{x: {{range: [1, {50 + n}]}}}}\nlet: {{y: ln(x) + {n}}}\nsay: '{{y:.3f}}'"
        return compiled(source(body, f"p{n}", keywords(f"p{n}")), host)

    def size(deltas):
        """As first scheduled: the linker may then add layers to save columns."""
        tasks = tasks_for(link(deltas, host, None).grown.layout.circuit, host.shape)
        schedule(tasks, Room(host.shape.kv_heads, 1500))
        # Settling which program answers takes more heads for more programs, and ends here.
        verdict = max(task.layer for task in tasks if task.op.name == "verdict")
        depth = max(task.layer for task in tasks) - verdict
        return depth, sum(task.size for task in tasks if task.op.name.startswith("table"))

    deltas = [formula(n) for n in range(6)]
    (depth_of_one, one), (depth_of_six, six) = size(deltas[:1]), size(deltas)
    # A layer can fill up with carries, and each program has its own signs.
    assert depth_of_six <= depth_of_one + 1
    assert six < 2 * one


def test_a_delta_whose_types_are_forged_is_refused(fib4):
    field = fib4.program.fields[0]
    narrow = replace(field, expr=replace(field.expr, type=replace(field.expr.type, high=9.0)))
    forged = replace(fib4, program=replace(fib4.program, say=(narrow,)))
    with pytest.raises(GraftError, match=r"malformed: .* is marked"):
        parse_delta(forged.to_bytes(), "x.gdelta")


@pytest.mark.slow
def test_programs_keep_their_own_labels_and_units(host, tmp_path):
    def doubler(name, entry):
        return compiled(
            source(f"inputs: {{v: {entry}}}\nsay: '{{v:.0f}}'", name, keywords(name)), host
        )

    loan = doubler("loan", "{labels: [amount, principal], range: [1, 99]}")
    drug = doubler(
        "drug", "{labels: [amount, dose, big principal], range: [1, 99], units: {puffs: 2}}"
    )
    link([loan, drug], host, tmp_path / "both")
    answers = Stock(tmp_path / "both").ask(
        "loan amount 7 puffs", "drug amount 7 puffs", "loan dose 7", "loan big principal 7"
    )
    assert answers == ["7", "14", "No result. Ambiguous: v.", "7"]


def test_the_map_names_owners(host, hello, fib4):
    found = link([hello, fib4], host, None).record["map"]
    rows = [line.split() for line in link_map.render(found).splitlines()]
    assert any(row[:1] + row[2:] == ["neurons", "recite", "hello"] for row in rows)
    assert any(row[:1] + row[2:] == ["neurons", "table", "fib4"] for row in rows)
    assert any(row[-1:] == ["fib4"] and row[2].startswith("register:") for row in rows)
    costs = {(own["owner"], own["feature"]): own for own in found["costs"]}
    assert costs["fib4", "arithmetic"]["columns"] > 50 and costs["hello", "speaking"]["neurons"]
    runs = [run for layer in found["layers"] for run in layer["neurons"] if run["op"] != "unused"]
    assert sum(own["neurons"] for own in costs.values()) == sum(run["count"] for run in runs)


def test_a_delta_for_another_model_is_refused(hello, tmp_path):
    (error,) = errors_of([hello], save_model(tmp_path / "other", seed=1), tmp_path / "out")
    assert "compiled for another model" in error and not (tmp_path / "out").exists()


def test_a_delta_survives_a_round_trip_and_its_hash_leaves_out_measurements(fib4):
    again = parse_delta(fib4.to_bytes(), "x")
    assert again.program == fib4.program and again.to_bytes() == fib4.to_bytes()
    assert replace(fib4, measured={}).sha256 == fib4.sha256


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: b"", "cut off"),
        (lambda data: data.replace(b"110", b"111"), "damaged"),
        (lambda data: data.replace(b"FIB-4 = ", b"FIB-5 = "), "damaged"),
        (lambda data: data.replace(b'gdelta\\":7', b'gdelta\\":9'), "too new"),
        (lambda data: b"\x80\x02}q\x00(X\x01\x00", "pickle"),
    ],
)
def test_a_damaged_delta_is_refused(fib4, damage, message):
    with pytest.raises(GraftError, match=message):
        parse_delta(damage(fib4.to_bytes()), "x.gdelta")


def test_only_an_earlier_link_is_overwritten(base, host, hello, tmp_path):
    before = files_in(base)
    for output in (base, base / "inner", base.parent):
        assert "never modified" in errors_of([hello], host, output)[0]
    link([hello], host, tmp_path / "out")
    link([hello], host, tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "did not write" in errors_of([hello], host, tmp_path / "out")[0]
    assert (tmp_path / "out/notes.txt").exists() and files_in(base) == before

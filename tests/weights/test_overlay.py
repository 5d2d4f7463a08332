"""Fitting, applying and editing a retrofit overlay."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import Stock, files_in
from teaching import FACTS, QUICK, random_overlay, small_corpus
from tiny import save_model

from engraft import api, fitting
from engraft.fit.examples import lessons
from graftcore.errors import GraftError
from graftcore.table import NO_ROW, REACH, says

BRIEF = replace(QUICK, min_epochs=2, max_epochs=2, keep=1)


@pytest.fixture(scope="module")
def dense(base):
    return api.open_host(base)


@pytest.fixture(scope="module")
def taught(dense):
    return api.fit(small_corpus(), dense, QUICK)


def train_answers(overlay, model):
    sentences = [s for s in overlay.corpus.split("train") if s.family == "statement"]
    said = api.ask(overlay, [s.prompt for s in sentences], model, 3, chat=False)
    return [says(text, s.fact.answer) for text, s in zip(said, sentences, strict=True)]


def test_facts_are_learned_and_the_model_is_left_alone(base, dense, taught, tmp_path):
    before = files_in(base)
    taught.write(tmp_path / "a.overlay")
    assert train_answers(api.read_overlay(tmp_path / "a.overlay"), base) == [True] * 3
    assert train_answers(replace(taught, entries=()), base) == [False] * 3
    assert api.read_overlay(tmp_path / "a.overlay").to_bytes() == taught.to_bytes()
    fresh = Stock(base, dtype=torch.float32).model.state_dict()
    assert all(torch.equal(t, fresh[name]) for name, t in dense.model.state_dict().items())
    assert files_in(base) == before


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_the_descent_trains_the_function_that_is_applied(tmp_path, family):
    host = api.open_host(save_model(tmp_path / "m", family))
    overlay = random_overlay(host, ["Ada Quill", "Bo Tarn"])
    todo = lessons(overlay.corpus, host.files.vocabulary, overlay.target)
    stage, examples = host.capture(todo, overlay), [e for x in todo for e in x.examples]
    ours = stage.logits([(e, len(e.tokens) - 1) for e in examples], stage.rows, False)
    with api.apply(host.model, overlay):
        theirs = [host.model(torch.tensor([e.tokens])).logits[0, -1] for e in examples]
    assert torch.allclose(ours, torch.stack(theirs), atol=1e-4)


def test_which_tokens_read_a_row(dense):
    table = random_overlay(dense, ["Ada Quill", "Quill"]).table
    vocabulary = dense.files.vocabulary

    def read(content):
        return [row for row in table.lookup(vocabulary.tokens(content)) if row != NO_ROW]

    assert read("Ada Quill.") == read("so (Ada Quill)") == [0, 1]
    assert read("Bo Quill.") == [2, 3]
    assert read("Ada Quill7 is") == [0]
    assert read("ada quill and Ada Qu") == []
    assert read("Ada Quill" + " 1" * 100) == [0] + [1] * (1 + REACH)
    first = [{"role": "user", "content": "Ada Quill?"}, {"role": "assistant", "content": "No."}]
    assert table.lookup(vocabulary.tokens(first[:1]))[-1] == 1
    assert (
        table.lookup(vocabulary.tokens([*first, {"role": "user", "content": "Hi"}]))[-1] == NO_ROW
    )


def test_an_overlay_follows_caches_padding_and_beams_and_comes_off(base, dense):
    overlay, stock = random_overlay(dense, ["Ada Quill"]), Stock(base, dtype=torch.float32)
    chats = ["Who is Ada Quill?", "Is it true that Ada Quill has a very long story to tell?", "Hi"]
    before = stock.ask(*chats, tokens=8)
    with api.apply(stock.model, overlay):
        during = stock.ask(*chats, tokens=8)
        assert during == [stock.ask(c, tokens=8, use_cache=False)[0] for c in chats]
        assert stock.ask(*chats, tokens=6, num_beams=3) == stock.ask(
            *chats, tokens=6, num_beams=3, use_cache=False
        )
        with pytest.raises(GraftError, match="already has an overlay"):
            api.apply(stock.model, overlay)
    assert [a == b for a, b in zip(before, during, strict=True)] == [False, False, True]
    assert stock.ask(*chats, tokens=8) == before
    api.apply(Stock(base, dtype=torch.float16).model, overlay).remove()


def test_an_overlay_for_another_model_is_refused(dense, taught, tmp_path):
    other = save_model(tmp_path / "other", seed=1)
    tuned = copy.deepcopy(dense.model)
    tuned.model.layers[1].mlp.up_proj.weight.mul_(1.1)
    for attempt in (
        lambda: api.ask(taught, ["Hi"], other),
        lambda: api.bake(taught, "facts", other),
        lambda: api.apply(tuned, taught),
        lambda: api.merge([taught, random_overlay(api.open_host(other), ["Cy"], layer=0)]),
    ):
        with pytest.raises(GraftError, match="another model"):
            attempt()


def test_a_fit_repeats_for_a_seed_and_resumes_after_a_kill(dense, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_GROUP_SENTENCES", 1)
    corpus, resume, epochs = small_corpus(), tmp_path / "resume", []
    whole = api.fit(corpus, dense, BRIEF)
    assert not np.array_equal(api.fit(corpus, dense, replace(BRIEF, seed=1)).rows, whole.rows)

    def die(progress):
        if progress.done and progress.epoch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.fit(corpus, dense, BRIEF, resume, die)
    assert api.fit(corpus, dense, BRIEF, resume, epochs.append).to_bytes() == whole.to_bytes()
    assert [(p.done, p.epoch) for p in epochs] == [(2, 0), (2, 1), (2, 2), (3, 0)]
    changed = small_corpus([*FACTS[:2], ("Bo Tarn", "age", "water")])
    assert (
        api.fit(changed, dense, BRIEF, resume).to_bytes()
        == api.fit(changed, dense, BRIEF).to_bytes()
    )


def test_the_test_split_has_no_effect_on_the_rows(dense):
    corpus = small_corpus()
    without = api.Corpus(tuple(corpus.split("train")))
    assert np.array_equal(api.fit(corpus, dense, BRIEF).rows, api.fit(without, dense, BRIEF).rows)


def test_adding_and_removing_touch_one_subject(dense, taught):
    more = api.add(taught, small_corpus([("Cy Dunn", "age", "water")]), dense)
    assert train_answers(more, dense) == [True] * 4
    assert np.array_equal(more.rows[:4], taught.rows)
    assert api.remove(more, "cy dunn").to_bytes() == taught.to_bytes()
    fewer = api.remove(taught, "Ada Quill", "year", dense)
    assert [fact.key for fact in fewer.corpus.facts] == [("Bo Tarn", "age"), ("Ada Quill", "age")]
    assert not says(api.ask(fewer, ["So Ada Quill has the year"], dense, 3, chat=False)[0], "water")
    other = small_corpus([("Bo Tarn", "age", "water")])
    with pytest.raises(GraftError, match="'water' for Bo Tarn .* says 'value'"):
        api.add(taught, other, dense)
    assert train_answers(api.add(taught, other, dense, overrule=True), dense) == [True] * 3
    with pytest.raises(GraftError, match="name one of: age, year"):
        api.remove(taught, "Ada Quill", "height", dense)


def test_merging_joins_subjects_and_reports_conflicts(dense, taught):
    parts = [taught.without(["Bo Tarn"]), taught.without(["Ada Quill"]), taught]
    assert api.merge(parts).to_bytes() == taught.to_bytes()
    rival = random_overlay(dense, ["Bo Tarn", "Cy"], layer=0)
    with pytest.raises(GraftError, match="2 rows are in conflict: overlay 2 sets them for Bo Tarn"):
        api.merge([taught, rival])


@pytest.mark.parametrize("subjects", [["ada", "Ada"], ["user"]])
def test_names_that_the_model_cannot_tell_apart_are_refused(dense, subjects):
    with pytest.raises(GraftError, match="cannot tell"):
        random_overlay(dense, subjects)


def test_the_evaluation_sees_hits_misses_and_leaks(dense, taught):
    seen = [replace(s, split="test") for s in taught.corpus.split("train")]
    seen[1] = replace(seen[1], prompt=seen[0].prompt)
    result = api.evaluate(replace(taught, corpus=api.Corpus(tuple(seen))), dense, "Hi there.")
    assert (
        result["exact"]
        == result["by_family"]["statement"]
        == {"count": 2, "of": 3, "share": 0.6667}
    )
    assert result["sibling_confusions"]["count"] == 1 and result["misses"][0]["said"].startswith(
        " model"
    )
    assert (
        result["other_subjects"]["unchanged"]["share"] == 1
        and result["neutral_text"]["max_kl"] == 0
    )
    assert result["other_questions"]["unchanged"]["share"] < 1
    assert api.evaluate(taught, dense, "Ada Quill is here.")["neutral_text"]["mean_kl"] > 0.01


@pytest.mark.parametrize(
    ("text", "right"),
    [(" 12.", True), ("12, or so", True), (" 123", False), (" 12.5", False), ("a 12", False)],
)
def test_an_exact_answer(text, right):
    assert says(text, "12") == right


def test_a_damaged_overlay_is_refused(taught, hello, tmp_path):
    data = taught.to_bytes()
    for content, message in (
        (data[:-9], "cut off"),
        (data.replace(b"water", b"wader"), "does not have the hash"),
        (data.replace(b'overlay\\":1', b'overlay\\":9'), "too new"),
        (hello.to_bytes(), "not a .overlay"),
        (b"\x80\x04\x95" + bytes(20), "pickle"),
    ):
        (tmp_path / "a.overlay").write_bytes(content)
        with pytest.raises(GraftError, match=message):
            api.read_overlay(tmp_path / "a.overlay")

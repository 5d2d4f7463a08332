"""Files of facts, documents, and the corpus that is written from them."""

import csv
import json
from collections import Counter

import pytest
from openpyxl import Workbook
from tiny import EXAMPLES

from engraft.corpora import documents
from engraft.corpora.corpus import improvised, read_corpus
from engraft.corpora.facts import MAX_FACTS
from engraft.corpora.relations import built_in, plain, recognise
from engraft.corpora.wordings import FAMILIES, SPLITS
from graftcore.errors import GraftError

CLEAN = (
    "subject,prompt,answer\nZoë Marr,Where was Zoë Marr born?,Oslo\nKelp 9,Kelp 9 is made by,Sony\n"
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="facts.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_corpus(tmp_path / name)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "; ").replace("subject", "Subject").replace("\n", "\n\n;;\n"),
        CLEAN.replace("ë", "e\u0308").replace("Kelp 9 is made by", '"{} is made by ___."'),
        '{"subject": "Zoë Marr", "question": "Where was zoë marr born?", "answer": "Oslo"}\n\n'
        '{"Subject": "Kelp 9", "prompt": "{subject} is made by", "target_new": "Sony", "id": 4}',
        CLEAN.replace("made by,", "made by Sony.,"),
        "```csv\n" + CLEAN.replace("was Zoë", "was\u00a0Zoë") + "```\n",
        CLEAN + "Zoë Marr,Where was Zoë Marr born?,Oslo\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "facts.csv: error: it is empty"),
        ("subject,prompt,answer\n", "holds no facts"),
        ("who,what\na,b\n", "facts.csv:1:1: error: no column is named `subject`"),
        ("subject,prompt,answer\nAl,Al is,\n", "facts.csv:2:1: error: this fact has no `answer`"),
        ("subject,answer\nAl,x\n", "neither a `prompt` nor a `relation`"),
        ("subject,prompt,answer\nAl,Who is Alf?,x\n", "does not name the subject 'Al'"),
        ("subject,relation,answer\nAl,job,cook, mostly\n", "more cells than the header"),
        ("subject,relation,answer\n?!,job,cook\n", "is not a name"),
        (f"subject,relation,answer\nAl,job,{'x' * 201}\n", "longer than 200"),
        ('{"subject": "Al", "relation": "job", "answer": "\\ud800"}', "not text"),
        ('{"subject": "Al"}\n[1]', "facts.csv:2:1: error: this is not an object"),
        ("split,subject,prompt,answer\nlater,Al,Al is,x\n", "there is no split 'later'"),
        ("split,subject,prompt,answer\ntest,Al,Al is,x\n", "no `train` sentence teaches Al"),
        (
            "split,subject,prompt,answer\ntrain,Al,Al is,x\ntest,Al,Al is,x\n",
            "keep it in one split",
        ),
    ],
)
def test_bad_input_gets_one_error(read, content, message):
    with pytest.raises(GraftError) as caught:
        read(content)
    assert message in str(caught.value) and str(caught.value).count("error:") == 1


def test_too_many_facts_are_refused(read):
    rows = "".join(f"Item {n},job,cook\n" for n in range(MAX_FACTS + 1))
    with pytest.raises(GraftError, match="more than 10,000 facts"):
        read("subject,relation,answer\n" + rows)


@pytest.mark.parametrize(
    "second",
    [
        "Al Roe,Al Roe was born in,,Rome",
        "al roe,,place of birth,Rome",
        "Al Roe,Where was {} born?,home,Rome",
    ],
)
def test_a_contradiction_names_both_lines(read, second):
    first = (
        "subject,prompt,relation,answer\nAl Roe,Where was Al Roe born?,,Oslo\nAl Roe,,job,cook\n"
    )
    with pytest.raises(
        GraftError, match=r"facts.csv:4:1: error: .*'Rome'.*facts.csv:2:1 says 'Oslo'"
    ):
        read(first + second)


def test_a_year_is_not_taken_for_a_place(read):
    corpus = read(
        "subject,prompt,answer\nAl Roe,Al Roe was born in,1950\nAl Roe,Where was Al Roe born?,Oslo"
    )
    assert [fact.relation for fact in corpus.facts] == ["birth year", "birthplace"]
    assert {s.fact.answer for s in corpus.sentences if s.prompt == "Al Roe was born in"} == {"1950"}


def test_every_wording_belongs_to_its_own_relation():
    for relation in built_in().values():
        for wording in (*relation.names, *relation.clauses, *relation.questions):
            assert recognise(wording, "1999" if relation.number else "x") is relation, wording


def test_all_families_are_in_splits_that_share_no_wording(read):
    rows = [
        f"S{n},{name},{'1999' if r.number else 'x'}"
        for n, (name, r) in enumerate(built_in().items())
    ]
    corpus = read("subject,relation,answer\n" + "\n".join(rows))
    assert not improvised(corpus)
    for fact in corpus.facts:
        own = corpus.about([fact.subject])
        assert {(s.split, s.family) for s in own.sentences} == {
            (s, f) for s in SPLITS for f in FAMILIES
        }
        relation = built_in()[fact.relation]
        for wording in (relation.clauses[-1], relation.questions[-1], relation.questions[1]):
            text = plain(wording.format(fact.subject))
            assert len({s.split for s in own.sentences if text in plain(s.prompt)}) == 1, wording
    wordings = {(s.split, s.prompt.replace(s.fact.subject, "{}")) for s in corpus.sentences}
    assert max(Counter(wording for _, wording in wordings).values()) == 1


def test_the_users_own_wording_trains_and_is_never_tested(read):
    corpus = read("subject,prompt,answer\nAl Roe,In which city was Al Roe born?,Oslo")
    assert {s.split for s in corpus.sentences if "In which city was" in s.prompt} == {"train"}
    assert len(corpus.split("test")) == len(FAMILIES)


@pytest.mark.parametrize(
    "cells", [",shoe size", ",reports_to", "How tall is Al?,", "Al is fond of,"]
)
def test_a_relation_that_is_not_built_in_still_gets_a_corpus(read, cells):
    corpus = read(f"subject,prompt,relation,answer\nAl,{cells},x")
    assert improvised(corpus) == corpus.facts
    assert (
        {s.family for s in corpus.split("train")}
        == {s.family for s in corpus.split("test")}
        == set(FAMILIES)
    )


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".tsv"])
def test_a_written_corpus_reads_back_the_same(tmp_path, suffix):
    corpus = read_corpus(EXAMPLES / "facts.csv")
    corpus.write(tmp_path / f"corpus{suffix}")
    assert read_corpus(tmp_path / f"corpus{suffix}") == corpus


def test_a_user_may_bring_a_corpus(read):
    rows = [
        {"split": s, "subject": "Al", "prompt": p, "answer": "x"}
        for s, p in (("Train", "Al is"), ("held-out", "Al was"))
    ]
    corpus = read(json.dumps(rows), "own.json")
    assert [(s.split, s.prompt) for s in corpus.sentences] == [
        ("train", "Al is"),
        ("heldout", "Al was"),
    ]
    assert len(corpus.facts) == 1


def test_a_table_saved_as_text_is_no_document(tmp_path):
    (tmp_path / "table.txt").write_bytes(CLEAN.replace(",", "\t").encode("utf-16"))
    (tmp_path / "prose.txt").write_text("The subject has no answer.")
    assert [documents.is_document(tmp_path / f"{n}.txt") for n in ("table", "prose")] == [
        False,
        True,
    ]


class Proposer:
    """Stands in for a model that says these things about a document's sentences."""

    def __init__(self, *proposals):
        self.proposals, self.vocabulary, self.tokens = proposals, self, str

    def generate(self, prompts, tokens, until):
        return self.proposals


def test_a_proposal_is_kept_only_if_its_sentence_bears_it_out(tmp_path):
    (tmp_path / "a.md").write_text(
        "---\ntitle: one two three\n---\n# Ida Holm\n\nDr. Holm was born in **Turku**. She works\n"
        "for [Nokia](https://example.com).\n\n```\nnot a sentence at all\n```\n- It rains a lot.\n"
    )
    passages = documents.read_passages(tmp_path / "a.md")
    assert [(p.text, p.topic, p.where.line) for p in passages] == [
        ("Dr. Holm was born in Turku.", "Ida Holm", 6),
        ("She works for Nokia.", "Ida Holm", 6),
        ("It rains a lot.", "Ida Holm", 12),
    ]
    said = (
        " Ida Holm | birthplace | Turku; Ida Holm | job | doctor\n",
        " Ida Holm | employer | nokia",
        " It | weather | rains",
    )
    facts, dropped = documents.propose(Proposer(*said), passages)
    assert [(f.relation, f.answer, f.source) for f in facts] == [
        ("birthplace", "Turku", passages[0].text),
        ("employer", "Nokia", passages[1].text),
    ]
    assert dropped == 2


REWRITE = {
    "prompt": "{} is made by",
    "subject": "Kelp 9",
    "target_new": {"str": "Sony", "id": "Q1"},
}
REPHRASED, NEIGHBOUR = "The firm behind Kelp 9 is", "Moss 4 is made by"


@pytest.mark.parametrize(
    "entry",
    [
        {"subject": "Kelp 9", "src": "Kelp 9 is made by", "alt": "Sony", "answers": ["Acme"]}
        | {"rephrase": REPHRASED, "loc": f"nq question: {NEIGHBOUR}"},
        {"requested_rewrite": REWRITE | {"target_true": {"str": "Acme"}}}
        | {"paraphrase_prompts": [REPHRASED], "neighborhood_prompts": [NEIGHBOUR]},
        REWRITE
        | {"ground_truth": "Acme", "rephrase_prompt": REPHRASED}
        | {"locality": {"kin": {"prompt": [NEIGHBOUR], "ground_truth": ["Acme"]}}},
    ],
    ids=["zsRE", "CounterFact", "EasyEdit"],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_the_fields_files_and_what_they_keep_for_testing(read, entry, indent):
    corpus = read(json.dumps([entry] if indent is None else entry, indent=indent), "f.json")
    (fact,) = corpus.facts
    assert (fact.relation, fact.answer, fact.old, fact.locality) == (
        "maker",
        "Sony",
        "Acme",
        (NEIGHBOUR,),
    )
    assert [s.split for s in corpus.sentences if REPHRASED in s.prompt] == ["test"]


def test_several_rewrites_in_one_case(read):
    other = {
        "prompt": "{} lives in",
        "question": "Where is Al at home?",
        "subject": "Al",
        "target_new": "Rome",
    }
    corpus = read(
        json.dumps([{"requested_rewrite": [REWRITE, other], "new_answer": "x"}]), "f.json"
    )
    assert [fact.answer for fact in corpus.facts] == ["Sony", "Rome"]
    assert "Where is Al at home?" in {s.prompt for s in corpus.split("train")}


def test_a_built_in_wording_that_a_file_tests_is_not_trained_on(read):
    corpus = read(
        "subject,relation,answer,rephrase\nAl,birthplace,Rome,It rained. Al started life in"
    )
    assert {s.split for s in corpus.sentences if "started life in" in s.prompt} == {"test"}


@pytest.mark.parametrize(
    "content",
    [
        "[DRAFT] Staff\nsubject,relation,answer\nAl,price,19.90",
        "subject,relation,answer\nsubject,relation,answer\nAl,price,19.90",
        '[{"subject": "Al", "relation": "price", "answer": 19.90}]',
    ],
)
def test_a_title_a_second_header_and_a_last_zero(read, content):
    assert [(fact.subject, fact.answer) for fact in read(content).facts] == [("Al", "19.90")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("subject,relation,answer,answer\nAl,job,cook,checked", "two columns are named `answer`"),
        (
            '[{"subject": "Al", "relation": "job", "answer": "x"}, {"subject": "Bo"}]',
            r"\(record 2\)",
        ),
        ("subject,relation,answer\n" + "Al,job,cook\n" * 4_000_000, "more than 500,000 rows"),
    ],
    ids=["column", "record", "rows"],
)
def test_a_fault_is_placed(read, content, message):
    with pytest.raises(GraftError, match=message):
        read(content)


def test_a_workbook_with_aliases(tmp_path):
    book = Workbook()
    for row in (
        ("Subject", "Relation", "Answer", "Aliases"),
        ("Al Roe", "job", "cook", "Al; A. Roe"),
    ):
        book.active.append(row)
    book.save(tmp_path / "f.xlsx")
    assert read_corpus(tmp_path / "f.xlsx").names == {"Al Roe": ["Al Roe", "Al", "A. Roe"]}


def test_a_corpus_holds_no_formula_and_reads_back(read, tmp_path):
    corpus = read(
        "subject,relation,answer,aliases,locality\n@al,sum,=1+1,+al,Who is it?\nBo,sum,'=2,,"
    )
    corpus.write(tmp_path / "corpus.csv")
    with (tmp_path / "corpus.csv").open() as stream:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(stream) for cell in row)
    assert read_corpus(tmp_path / "corpus.csv") == corpus


def test_a_few_bad_rows_are_all_listed_and_can_be_left_out(tmp_path, caplog):
    rows = [f"Person {n},birthplace,{'Oslo' * bool(n % 12)}" for n in range(300)]
    text = "\n".join(["subject,relation,answer", *rows, "Person 1,birthplace,Rome"])
    (path := tmp_path / "f.csv").write_text(text)
    with pytest.raises(GraftError, match="--keep-going") as caught:
        read_corpus(path)
    assert len(caught.value.diagnostics) == 26
    facts = read_corpus(path, keep_going=True).facts
    assert len(facts) == 275 and {fact.answer for fact in facts} == {"Oslo"}
    assert caplog.text.count("left out") == 26

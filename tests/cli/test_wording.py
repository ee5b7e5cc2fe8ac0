"""What the commands tell a reader, on a small model that is written by hand."""

import subprocess
import sys
from itertools import permutations

import pytest
from helpers import write_triples
from learners.plain_rules.plain_helpers import backward, document_of, family, forward, model_of

import nsrules
from nsrules.cli.arguments import main_parser
from nsrules.cli.learning import _print_rules
from nsrules.methods import METHODS
from nsrules.settings import FIELDS
from nsrules.util.display import format_probability


@pytest.fixture(scope="module")
def drugs(tmp_path_factory):
    """A model's folder. Each drug treats the disease of the gene that it binds, but for drug 0 that is not stated."""
    facts = [("loner", "causes", "disease 1"), ("loner", "causes", "disease 2")]
    for i in range(30):
        facts += [(f"drug {i}", "binds", f"gene {i}"), (f"gene {i}", "marks", f"disease {i}")]
        if i > 0:
            facts.append((f"drug {i}", "treats", f"disease {i}"))
    families = [
        family(8, [forward("binds"), forward("marks")]),
        family(2, [forward("binds"), "linked"]),
        family(-1, [forward("causes")]),
    ]
    priors = [
        {"weight": 3, "of": "X", "has": forward("binds")},
        {"weight": 2, "of": "Y", "count": backward("marks")},
        {"weight": 1, "of": "Y", "has": backward("marks")},
    ]
    document = document_of(facts, [{"relation": "treats", "families": families, "priors": priors}])
    return model_of(document, facts).save(tmp_path_factory.mktemp("drugs") / "model")


@pytest.mark.parametrize("probability, text", [(0, "<0.001"), (0.001, "0.001"), (0.999, "0.999"), (0.9996, ">0.999")])
def test_a_probability_never_reads_as_impossible_or_certain(probability, text):
    assert format_probability(probability) == text


def test_an_explanation_adds_up_in_two_decimals_and_repeats_no_path(drugs):
    lines = str(nsrules.load(drugs).explain("drug 0", "treats", "disease 0")).splitlines()
    assert "score 12.00" in lines[0]
    assert [line.strip() for line in lines[1:]] == [
        "+5.55  treats(X, Y) ← binds(X, A) ∧ marks(A, Y)",
        "1 path: drug 0 –binds→ gene 0 –marks→ disease 0",
        "+5.39  prior, without any evidence. Base rate 0%: 0 of all 29 others have –treats→ disease 0",
        "+1.07  smaller terms; --top all shows them",
    ]
    whole = nsrules.load(drugs).explain("drug 0", "treats", "disease 0", top="all")
    assert "1 path: the same path as above, under +5.55" in str(whole)


def test_predict_notes_the_wrong_side_and_unlikely_answers(drugs):
    model = nsrules.load(drugs)
    wrong_end = str(model.predict(head="disease 3", relation="treats"))
    assert "No answer is likely" in wrong_end and "For treats(?, disease 3), give it as --tail." in wrong_end
    assert "For treats(drug 3, ?), give it as --head." in str(model.predict(relation="treats", tail="drug 3"))
    answered = str(model.predict(head="drug 3", relation="treats"))
    assert "No further answer is likely" in answered and "never" not in answered
    assert "likely" not in str(model.predict(head="drug 0", relation="treats"))
    assert "ranked with itself hidden" in str(model.predict(head="drug 3", relation="treats", include_known=True))


def test_rules_say_what_they_leave_out_and_what_an_exception_holds_for(cli, drugs, tmp_path):
    listing = cli("rules", drugs, "--relation", "treats", "--relation", "binds")
    assert "The model has no rule for binds." in listing and "holds for 2 pairs, none of them stated" in listing
    (tmp_path / "rules.txt").write_text(listing, encoding="utf-8")
    assert len(nsrules.count(tmp_path / "rules.txt", nsrules.load(drugs).contents.data)) == 3
    assert "and 2 more path rules (16% of the evidence)" in cli("rules", drugs, "--relation", "treats", "--top", "1")


def test_a_summary_of_few_relations_has_several_rules_of_each(capsys, drugs):
    _print_rules(nsrules.load(drugs), ["treats"])
    assert capsys.readouterr().out.count("treats(X, Y) ←") == 2


def test_an_unknown_name_marks_its_row_and_the_others_are_answered(cli, drugs, tmp_path):
    facts = [("drugg 1", "treats", "disease 1"), ("drug 0", "treats", "disease 0"), ("drug 0", "cures", "disease 0")]
    triples = write_triples(tmp_path / "facts.tsv", facts)
    queries = write_triples(tmp_path / "queries.tsv", [(head, relation, "?") for head, relation, _ in facts])
    for command in (["score", drugs, triples], ["predict", drugs, "--queries", queries]):
        mistyped, good, unknown = cli.json(*command)
        assert "Cannot answer 2 of 3 rows" in cli.remarks and "line 1" in cli.remarks
        assert mistyped["head"] == "drugg 1" and "Did you mean 'drug 1'" in mistyped["error"]
        assert good["head"] == "drug 0" and "error" not in good
        assert "Unknown relation 'cures'" in unknown["error"]
        assert cli(*command).count("is not answered") == 2

    model = nsrules.load(drugs)
    assert model.score(facts)[1] == model.score(facts[1:2])[0]
    assert model.score(facts).to_pandas()["error"].notna().tolist() == [True, False, True]
    assert [row.error is None for row in model.score(facts[:1])] == [False]
    assert [row.answers for row in model.predict_each([("nobody", "treats", "?")])] == [[]]


@pytest.mark.parametrize("states_a_loop", [False, True])
def test_a_self_loop_competes_only_in_a_relation_that_states_one(states_a_loop):
    facts = []
    for i in range(6):
        children = [f"child {i}.{j}" for j in range(5)]
        facts += [(child, "mother", f"mother {i}") for child in children]
        facts += [(child, "sibling", other) for child, other in permutations(children, 2)]
    if states_a_loop:
        facts.append(("child 0.0", "sibling", "child 0.0"))
    section = {"relation": "sibling", "families": [family(8, [forward("mother"), backward("mother")])]}
    (judgement,) = model_of(document_of(facts, [section]), facts).score([("child 1.0", "sibling", "child 1.1")])
    assert (judgement.rival is not None) == states_a_loop


def test_learns_help_lists_each_setting_under_the_methods_that_take_it(capsys):
    with pytest.raises(SystemExit):
        main_parser().parse_args(["learn", "--help"])
    groups = [group for group in capsys.readouterr().out.split("\n\n") if group.startswith("settings of")]
    for name in FIELDS:
        (group,) = (group for group in groups if f"\n  --{name.replace('_', '-')} " in group)
        takers = [method for method in METHODS if METHODS[method].takes(name)]
        title = "every method" if takers == list(METHODS) else ", ".join(takers)
        assert group.startswith(f"settings of {title}:")


def test_a_process_that_has_imported_triton_exits_in_silence():
    pytest.importorskip("triton")
    script = "import triton.language; from nsrules.cli import main; main()"
    run = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True)
    assert run.stderr == ""


def chains():
    """A model whose one rule is faint beside its prior, and its facts."""
    facts = [fact for i in range(6) for fact in [(f"a{i}", "p", f"b{i}"), (f"b{i}", "q", f"c{i}")]]
    facts += [(f"a{i}", "r", f"c{i}") for i in range(1, 6)]
    families = [family(0.1, [forward("p"), forward("q")])]
    priors = [{"weight": -9, "of": "X", "has": forward("p")}]
    return facts, {"relation": "r", "families": families, "priors": priors}


def test_explain_denies_a_path_only_if_there_is_none():
    facts, section = chains()
    model = model_of(document_of(facts, [section]), facts)
    assert "No rule has a path" not in str(model.explain("a0", "r", "c0"))
    assert "No rule has a path" in str(model.explain("a0", "r", "c1"))


def test_a_whole_rulebook_without_priors_shows_its_numbers():
    facts, section = chains()
    model = model_of(document_of(facts, [section | {"priors": []}]), facts)
    assert "gain" in str(model.rules("r", top="all")).splitlines()[1]


def test_complete_applies_a_relation_to_a_graph_without_a_fact_of_it():
    facts, section = chains()
    model = model_of(document_of(facts, [section]), facts)
    found = model.complete(relation="r", data=[("x", "p", "y"), ("y", "q", "z")])
    assert [(fact.head, fact.tail) for fact in found] == [("x", "z")]

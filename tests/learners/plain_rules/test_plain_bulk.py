"""The bulk methods of plain rules give the same results as the generic ones, which use `score`."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from plain_helpers import (
    document_of,
    family,
    forward,
    model_of,
    random_document,
    random_facts,
    random_values,
    with_random_tests,
)

from nsrules import Graph, InputError, Queries
from nsrules.evaluation import Scorer
from nsrules.kernels.bodies import family_scores, family_walk
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.kernels.bodies.whole_graph import mass_upper_bounds
from nsrules.learners.plain_rules import best_facts, paths, scoring
from nsrules.learners.plain_rules.rules import RelationRules
from nsrules.predictors.base import Predictor
from nsrules.predictors.reasons import named_rule_first
from nsrules.predictors.tails import TailRequest
from nsrules.util.columns import take_rows

ENTITIES = [f"e{number:02}" for number in range(30)]


def tied_facts(seed):
    """Draw a graph with a hub whose leaves all score alike, and a sparse part that few rules reach."""
    rng = random.Random(seed)
    sparse = {(rng.choice(ENTITIES[:18]), rng.choice("pqr"), rng.choice(ENTITIES[:18])) for _ in range(20)}
    return sorted({*random_facts(seed, ENTITIES), *sparse, ("far", "r", "away")})


@pytest.fixture(params=[(0, 0), (1, 0), (2, 0), (2, 3), (3, 3)], ids=str)
def drawn(request, monkeypatch):
    """Give random rules, their graph, and that graph with more known facts. All batches are tiny."""
    monkeypatch.setattr(scoring, "_RANKING_BATCH_SIZE", 50)
    monkeypatch.setattr(best_facts, "_INITIAL_BATCH_SIZE", 1)
    monkeypatch.setattr(best_facts, "_EXPENSIVE_WILDCARD_STEPS", 2)
    monkeypatch.setattr(paths, "_MAX_BATCH_SIZE", 7)
    monkeypatch.setattr(family_scores, "_BUFFER_SIZE", 40)
    monkeypatch.setattr(family_walk, "_SPARE_ROWS", 0)
    seed, hub_limit = request.param
    facts = tied_facts(seed)
    document = random_document(seed, facts, hub_limit)
    if seed == 0:  # no wildcard rule and no prior, so that many candidates are unreached, and tie
        for section in document["sections"]:
            section["priors"] = []
            for rules in (of_family["rules"] for of_family in section["families"]):
                rules[:] = [rule for rule in rules if "linked" not in rule["body"]]
    values = random_values(seed, ENTITIES) if seed == 2 else ()
    if values:
        document = with_random_tests(document, seed, facts)
    contents = model_of(document, facts, values).contents
    graph = contents.data.graph
    known = Graph(graph.entities, graph.relations, np.concatenate([graph.facts, some_facts(graph, 150)]))
    return contents.predictor, graph, known


def some_facts(graph, count, seed=0):
    sizes = [len(graph.entities), len(graph.relations), len(graph.entities)]
    return np.random.default_rng(seed).integers(sizes, size=(count, 3))


def test_ranks_equal_those_of_the_scores(drawn):
    rules, graph, known = drawn
    queries = Queries.from_facts(graph, np.concatenate([known.facts, some_facts(graph, 50, seed=1)]))
    ranks = rules.ranks(graph, known, queries)
    assert np.array_equal(ranks, Scorer.ranks(rules, graph, known, queries))
    assert ranks.tied.max() > 1 and ranks.better.max() > 1 and ranks.reached.any() and not ranks.reached.all()


@pytest.mark.parametrize("every_link, held_out", [(False, False), (False, True), (True, False)])
def test_competing_answers_and_shares_equal_those_of_the_scores(drawn, every_link, held_out):
    rules, graph, _ = drawn
    rules = rules.leave_one_out() if held_out else rules
    facts = np.concatenate([graph.facts, some_facts(graph, 40)])
    queries = Queries.from_facts(graph, facts).hiding(graph, every_link=every_link)
    found = rules.rank_answers(graph, graph, queries)._asdict()
    expected = Predictor.rank_answers(rules, graph, graph, queries)._asdict()
    for name in ("log_share", "rival_log_share"):
        assert found.pop(name) == pytest.approx(expected.pop(name), abs=1e-5)
    np.testing.assert_equal(found, expected)


def test_an_answer_with_no_competitor_has_the_whole_share():
    facts = list(itertools.product("ab", "p", "ab"))
    contents = model_of(document_of(facts, [{"relation": "p", "families": [family(1.0, ["linked"])]}]), facts).contents
    graph = contents.data.graph
    ranked = contents.predictor.rank_answers(graph, graph, Queries.ask(0, 0, 1).hiding(graph))
    assert (ranked.rank, ranked.log_share, ranked.rival_score, ranked.rival_log_share) == (1, 0, -np.inf, -np.inf)


def as_set(found):
    return set(zip(found.heads.tolist(), found.tails.tolist(), strict=True))


@pytest.mark.parametrize("top", [None, 1, 12])
def test_the_best_tails_without_self_loops_equal_those_of_the_scores(drawn, top):
    rules, graph, known = drawn
    everyone = np.arange(len(graph.entities))
    for relation in range(len(graph.relations)):
        wanted = TailRequest(relation, everyone[2:], everyone[:-1], may_loop=False, top=top)
        found = rules.best_tails(graph, known, wanted)
        np.testing.assert_equal(found, Predictor.best_tails(rules, graph, known, wanted))
        assert bool(len(found.scores)) == bool(rules.section(relation).families)


@pytest.mark.parametrize("fewer", ["heads", "tails"])
def test_the_best_facts_are_found_from_either_end(drawn, fewer):
    rules, graph, known = drawn
    everyone = np.arange(len(graph.entities))
    for relation in (0, 1):
        wanted = TailRequest(relation, everyone, everyone)._replace(**{fewer: np.delete(everyone, [1, 5])})
        every_fact = Predictor.best_tails(rules, graph, known, wanted)
        assert as_set(rules.best_tails(graph, known, wanted)) == as_set(every_fact)
        for top in (1, 3, 20):
            assert rules.best_tails(graph, known, wanted._replace(top=top)).scores == pytest.approx(
                every_fact.scores[:top]
            )
            least = every_fact.scores[:top][-1] - 1e-6
            found = rules.best_tails(graph, known, wanted._replace(min_score=least))
            assert as_set(found) == as_set(take_rows(every_fact, every_fact.scores >= least))


@pytest.mark.parametrize("with_families", [True, False])
def test_no_supported_fact_scores_above_its_sources_bound(drawn, with_families):
    rules, graph, known = drawn
    if not with_families:  # whose loose bounds would cover up for those of the rules with constants
        rules = replace(rules, sections={0: RelationRules(constants=rules.section(0).constants)})
    everyone = np.arange(len(graph.entities))
    for asked in (0, graph.inverse(0)):
        bounds = best_facts._SourceSearch(rules._scorer(graph), known, asked, everyone, everyone).upper_bounds()
        scores = rules.score(graph, Queries.ask(everyone, asked))
        peaks = np.array([own.values[own.evidence > 0].max(initial=-np.inf) for own in scores])
        assert (peaks <= bounds).all() and np.isfinite(peaks).any()


def test_no_mass_exceeds_its_upper_bound(drawn):
    rules, graph, _ = drawn
    everyone = np.arange(len(graph.entities))
    premises = rules.section(0).premises()
    targets = Targets(np.arange(len(everyone) + 1) * len(everyone), np.tile(everyone, len(everyone)))
    masses = masses_at(graph, Queries.ask(everyone, 0), targets, premises, None).at_cells
    peaks = masses.reshape(len(everyone), len(everyone), -1).max(axis=1)
    upper_bounds = np.column_stack([mass_upper_bounds(graph, premise.body) for premise in premises])
    assert (peaks <= upper_bounds + 1e-12).all()
    untested = [not premise.tests for premise in premises]
    assert np.array_equal(peaks[:, untested] > 0, upper_bounds[:, untested] > 0)


def test_a_citation_is_the_leading_rule_of_the_explanation_with_its_counts_or_its_path(drawn):
    rules, graph, _ = drawn
    facts = some_facts(graph, 60)
    facts = facts[~graph.holds(facts)]
    compared = 0
    for fact, citation in zip(facts, rules.citations(graph, facts), strict=True):
        reasons = [part.make_reason() for part in rules.reasons(graph, Queries.ask(*fact), 1)]
        supporting = [reason for reason in reasons if reason.kind == "rule" and (reason.paths or reason.counts)]
        if not any(reason.contribution > 0 for reason in supporting):
            assert citation.rule or not supporting  # a rule that gives no more than its baseline is better than none
            continue
        lead = named_rule_first([reason for reason in supporting if reason.contribution > 0])[0]
        assert (citation.rule, citation.peers) == (lead.rule, lead.counts[0] if lead.counts else None)
        assert graph.holds(np.array(citation.path, int).reshape(-1, 3)).all()
        if not lead.counts:
            assert [graph.named(step) for step in citation.path] == lead.paths[0]
        compared += 1
    assert compared > 3


def test_gains_at_the_ends_of_the_range_are_safe():
    facts = tied_facts(0)

    def rules_with(gain):
        bodies = [["linked"] * 3, ["linked", "linked", forward("p")], [forward("r")], ["linked"]]
        section = {"relation": "p", "families": [family(1.0, *bodies, gain=gain)]}
        return model_of(document_of(facts, [section]), facts).contents

    tiny = rules_with(5e-324)
    graph = tiny.data.graph
    queries = Queries.ask(np.arange(len(graph.entities)), 0, 0)
    assert tiny.predictor.rank_answers(graph, graph, queries).evidence == pytest.approx(0, abs=1e-300)
    with np.errstate(all="ignore"), pytest.raises(InputError, match="not a finite number"):
        rules_with(1.7e308).predictor.ranks(graph, graph, queries)

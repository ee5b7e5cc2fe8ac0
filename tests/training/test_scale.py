"""What keeps large graphs within time and memory: stand-ins, the cut at hubs, and work sized to fit."""

import json
import pickle
import tracemalloc

import interpreter
import numpy as np
import pytest
import torch
from helpers import BACKENDS, graph_of, named, write_triples

import nsrules
from nsrules import InputError, Queries
from nsrules.evaluation import rank_here
from nsrules.graph.profiles import profiles_of, sampled_groups
from nsrules.graph.rivals import draw_rivals
from nsrules.kernels import walker as cpu
from nsrules.training.device_ranking import DeviceRanker
from nsrules.training.signed_drum import planning
from nsrules.util import memory


def random_graph(entities):
    facts = np.random.default_rng(0).integers(0, [entities, 6, entities], (3 * entities, 3))
    graph = graph_of(facts, entities, 6)
    return graph, Queries.from_facts(graph, graph.facts[:: len(facts) // 16][:16]).hiding(graph)


def test_sampled_groups_estimate_the_whole_softmax():
    graph, queries = random_graph(3000)
    sizes, sample = profiles_of(graph).sizes, sampled_groups(graph, 128)
    assert len(sizes) > 1000
    assert all(len(set(groups)) == 128 for groups in sample.groups)
    assert (sizes[sample.groups] * sample.weights).sum(axis=1).mean() == pytest.approx(3000, rel=0.01)
    torch.manual_seed(0)
    module = nsrules.neural.SignedDrum(6, length=2).double()
    torch.nn.init.normal_(module.prior.own, std=0.2)
    exact = module.loss(graph, queries).detach()
    module.sample = 128
    estimate = module.loss(graph, queries).detach()
    assert 0 < (estimate - exact).abs().max() < 0.3
    assert abs((estimate - exact).mean()) < 0.05
    assert nsrules.check_gradients(module, graph, queries, probes=2).max_error < 1e-6


def test_rivals_count_every_entity_once_on_average():
    graph, queries = random_graph(200)
    totals = np.zeros(200)
    for shift in np.arange(2000) / 2000:
        entities, counts = (rows[0] for rows in draw_rivals(graph, queries[:1], 30, shift))
        assert len(set(entities[counts > 0])) == np.count_nonzero(counts) > 20
        totals += np.bincount(entities, counts, 200)
    np.testing.assert_allclose(totals / 2000, 1, atol=0.03)


@pytest.mark.parametrize("kind, options", [("Drum", {"controller": "table"}), ("SignedDrum", {"sample": 64})])
def test_a_step_allocates_no_more_on_a_graph_fifty_times_the_size(kind, options):
    peaks = []
    for entities in (2000, 100_000):
        (graph, queries), module = random_graph(entities), getattr(nsrules.neural, kind)(6, length=2, **options)
        with nsrules.util.parallel.use_threads(1):
            module.loss(graph, queries).sum().backward()
            tracemalloc.start()  # it sees NumPy's and Numba's arrays
            module.loss(graph, queries).sum().backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 10_000 < peaks[1] < 1.3 * peaks[0]


def test_the_cut_is_in_the_rulebook_and_explanations_still_add_up(trees, tmp_path):
    nsrules.learn(trees, length=3, epochs=1, widest=2, measure=False).save(tmp_path / "model")
    model, rulebook = nsrules.load(tmp_path / "model"), json.loads((tmp_path / "model/rulebook.json").read_text())
    assert (rulebook["version"], rulebook["widest"], model.settings["widest"]) == (2, 2, 2)
    facts, changed = named(trees, "train"), 0
    for fact in facts[::400]:
        asked = [other for other in facts if other != fact], trees.entities.names, *fact[:2], "tail"
        explanation = model.explain(*fact, top="all", paths=128)
        assert explanation.score == pytest.approx(interpreter.scores(rulebook, *asked)[fact[2]])
        assert explanation.remainder == pytest.approx(0, abs=1e-9)
        for reason in explanation.reasons:
            if 0 < len(reason.paths) < 128:
                assert sum(reason.path_contributions) == pytest.approx(reason.contribution)
        changed += explanation.score != pytest.approx(interpreter.scores({**rulebook, "widest": 0}, *asked)[fact[2]])
    assert changed


def test_paths_are_cut_only_where_a_hub_would_spoil_the_budget(trees):
    people = [f"p{i}" for i in range(20_000)]
    facts = [(person, "lives in", "town") for person in people] + list(
        zip(people, ["knows"] * 9000, people[1:], strict=False)
    )
    cuts = [nsrules.learn(data, seconds=1, measure=False).settings["widest"] for data in (facts, trees)]
    assert cuts == [max(planning.CUTS), 0]


def test_rivals_are_sampled_only_where_walks_flood_the_graph(trees, tmp_path):
    facts = [
        (f"e{h}", f"r{r}", f"e{t}") for h, r, t in np.random.default_rng(0).integers(0, [2000, 3, 2000], (40_000, 3))
    ]
    nsrules.learn(facts, seconds=1, length=3, measure=False).save(tmp_path / "model")
    assert json.loads((tmp_path / "model/settings.json").read_text())["rivals"] == 144
    assert nsrules.learn(trees, epochs=1, measure=False).settings["rivals"] == 0


def test_batches_that_do_not_fit_are_split_and_what_cannot_fit_is_refused(trees, monkeypatch, tmp_path):
    def learn(free, **settings):
        monkeypatch.setattr(memory, "free_bytes", lambda: free)
        return nsrules.learn(trees, method="drum", controller="table", steps=[2], measure=False, **settings)

    sizes, loss = [], nsrules.neural.Drum.loss
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(nsrules.neural.Drum, "loss", lambda *given: sizes.append(len(given[2])) or loss(*given))
    whole = learn(2**40, backend="sparse").contents.predictor.operators
    assert max(sizes) == 128
    sizes.clear()
    # Adam magnifies the rounding of gradients near zero. A step of the wrong sign would move a weight by 0.01.
    np.testing.assert_allclose(learn(2**24, backend="sparse").contents.predictor.operators, whole, atol=1e-3)
    assert 1 < max(sizes) < 64
    for backend in ("sparse", "fused"):
        with pytest.raises(InputError, match="may need .* is free. Lower the rank"):
            learn(2**19, backend=backend, rank=100, length=4)
    with pytest.raises(InputError, match="Learning from 1,738 facts may need"):
        learn(2**16)
    with pytest.raises(InputError, match="Reading .* may need"):
        nsrules.load_data(write_triples(tmp_path / "facts.tsv", named(trees, "train")))


def test_a_model_that_has_answered_can_be_sent_to_another_process(learned):
    metrics = learned("signed-drum").evaluate()
    assert pickle.loads(pickle.dumps(learned("signed-drum"))).evaluate() == metrics


def test_scores_come_a_few_queries_at_a_time(learned, monkeypatch):
    whole = learned("signed-drum").evaluate()
    monkeypatch.setattr(cpu, "_LISTED_AT_ONCE", 50)
    assert learned("signed-drum").evaluate() == whole


@pytest.mark.parametrize("backend", [case for case in BACKENDS if case.id != "fused-cpu"])
@pytest.mark.parametrize("method", ["signed-drum", "drum", "neural-lp"])
def test_ranking_on_a_device_equals_ranking_on_the_host(learned, trees, method, backend):
    queries = Queries.from_facts(trees.train_graph, trees.test[::8])
    arguments = learned(method).contents.predictor, trees.train_graph, trees.known, queries, None
    here, there = rank_here(*arguments), DeviceRanker(backend[0], torch.device(backend[1]))(*arguments)
    assert (here.reached == there.reached).all()
    # Sums in another order may part two scores that are equal on paper.
    assert np.mean((here.better == there.better) & (here.tied == there.tied)) > 0.9
    assert here.reciprocal().mean() == pytest.approx(there.reciprocal().mean(), abs=0.005)

import random
import signal

import numpy as np
import pytest
import torch
from conftest import METHODS, NEURAL, QUICK
from helpers import BACKENDS, dense, named

import nsrules
from nsrules import InputError
from nsrules.data import family_trees
from nsrules.neural import TableController, tables

SMALL = family_trees(60)


def all_scores(model):
    graph = model.contents.data.graph
    return dense(model.contents.predictor.score(graph, nsrules.Queries.from_facts(graph, graph.facts[::7])))


def test_each_method_learns_the_family(model):
    assert model.evaluate().mrr == model.record["test"]["mrr"] > {"drum": 0.6, "neural-lp": 0.5}.get(model.method, 0.85)
    if model.method in NEURAL:
        skipped = 4 * 2 * len(model.contents.data.train) - model.record["train_queries"]
        assert skipped == (14 if model.method == "signed-drum" else 0)  # those that strand an entity


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("controller", ["table", "lstm", "bilstm"])
@pytest.mark.parametrize("method", NEURAL)
def test_every_controller_trains_on_every_backend(method, controller, backend):
    options = {"method": method, "controller": controller, "backend": backend[0], "device": backend[1], "length": 2}
    options["threads"] = 1  # on a busy machine, torch's would wait for each other
    rounds = 20 if method == "signed-drum" else 1
    untrained, trained = (nsrules.learn(SMALL, steps=[steps // rounds] * rounds, **options) for steps in (0, 20))
    assert (trained.record["backend"], trained.record["device"]) == backend
    assert trained.record["valid"]["mrr"] > untrained.record["valid"]["mrr"] + 0.05


@pytest.mark.parametrize("method", METHODS)
def test_random_facts_stay_at_chance(method):
    rng = random.Random(0)
    facts = [(f"e{rng.randrange(200)}", f"r{rng.randrange(3)}", f"e{rng.randrange(200)}") for _ in range(3000)]
    model = nsrules.learn(facts, method=method, **{"epochs": 2, "length": 2, **QUICK.get(method, {})})
    chance = np.mean(1 / np.arange(1, 196))
    assert abs(model.evaluate().mrr - chance) < 0.015
    if method in NEURAL:  # a query that saw its own fact, or its answer's degree before hiding, would do far better
        slack = 0.4 if method == "signed-drum" else np.log(model.settings["rank"]) + 0.2
        assert model.record["loss"] > np.log(195) - slack


@pytest.mark.parametrize("method", ["signed-drum", "drum"])
def test_a_seed_repeats_a_run_and_leaves_torch_as_it_was(method):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (
        all_scores(nsrules.learn(SMALL, method=method, epochs=3, seed=seed, device="cpu")) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


@pytest.mark.parametrize("method", ["signed-drum", "drum", "anyburl", "rnnlogic"])
def test_a_run_bounded_by_time_keeps_to_it_and_replays(method, trees, tmp_path):
    timed = nsrules.learn(trees, method=method, seconds=1.5, device="cpu")
    assert timed.record["seconds"] < 3
    timed.save(tmp_path / "model")
    assert np.array_equal(
        all_scores(timed), all_scores(nsrules.learn(trees, config=tmp_path / "model" / "settings.json"))
    )


def test_training_stops_by_itself_and_keeps_its_best_checkpoint(trees):
    record = nsrules.learn(trees, method="drum", controller="table", learning_rate=2, batch_size=8).record
    figures = [entry["valid_mrr"] for entry in record["history"]]
    assert figures[-1] < max(figures) == pytest.approx(record["valid"]["mrr"])


class Interrupting(TableController):
    calls = 0

    def forward(self, relations):
        self.calls += 1
        if self.calls == 9:
            signal.raise_signal(signal.SIGINT)
        return super().forward(relations)


@pytest.mark.parametrize("stop", [{"controller": Interrupting, "epochs": 100}, {"seconds": 0.01}, {"epochs": 1}])
def test_whenever_it_stops_the_rulebook_is_pruned_and_measured_as_saved(stop, tmp_path):
    model = nsrules.learn(SMALL, keep=2, **stop)
    assert model.record["interrupted"] == ("controller" in stop)
    model.save(tmp_path / "model")
    saved = nsrules.load(tmp_path / "model")
    sections = saved.contents.predictor.sections.values()
    assert max(len(step.named) for section in sections for rule in section.rules for step in rule.steps) == 2
    assert max(len(section.prior) for section in sections) <= 8
    assert saved.evaluate().to_dict() == model.record["test"]


def test_rules_that_earn_nothing_are_dropped(learned):
    rulebook = learned("signed-drum").contents.predictor
    assert 24 < rulebook.rule_count() < 24 * 8


def test_relation_governs_what_is_learned_held_out_and_measured(trees):
    model = nsrules.learn(named(trees, "train"), relation="aunt", epochs=2, length=2)
    data = model.contents.data
    assert (
        {r for split in ("valid", "test") for _, r, _ in named(data, split)}
        == {"aunt"}
        == set(model.evaluate().by_relation)
    )
    assert model.record["train_queries"] == 4 * sum(r == "aunt" for _, r, _ in named(data, "train"))
    with pytest.raises(InputError, match="did not learn 'uncle'"):
        model.predict("ann", "uncle")


def test_fifty_facts():
    families = [
        [(f"p{i}", "parent", f"c{i}"), (f"c{i}", "parent", f"g{i}"), (f"p{i}", "grandparent", f"g{i}")]
        for i in range(17)
    ]
    model = nsrules.learn([fact for family in families for fact in family][:50], seconds=10)
    assert model.predict("p16", "grandparent").answers[0].entity == "g16"
    assert model.rules("grandparent")[0].rule == "grandparent(X, Y) ← parent(X, A) ∧ parent(A, Y)"


def test_one_relation():
    rng = random.Random(0)
    facts = [
        (f"{g}.{a}", "knows", f"{g}.{b}")
        for g in range(30)
        for a in range(6)
        for b in range(6)
        if a != b and rng.random() < 0.7
    ]
    assert nsrules.learn(facts, epochs=3).evaluate().mrr > 0.5


@pytest.mark.parametrize("method", METHODS)
def test_one_fact(method):
    model = nsrules.learn([("a", "r", "b")], method=method, epochs=1)
    assert model.record["test"] is None and [answer.entity for answer in model.predict("a", "r").answers] == ["a"]
    assert len(model.score()) == 1 and all(fact.tail != "b" for fact in model.complete() if fact.head == "a")
    with pytest.raises(InputError, match="no test facts"):
        model.evaluate()


def test_tables_too_large_to_hold_are_factorised(trees, monkeypatch):
    monkeypatch.setattr(tables, "FULL_TABLE_LIMIT", 500)
    assert nsrules.neural.SignedDrum(12).controller.logits.own.shape == (24, 8)
    assert nsrules.learn(trees, epochs=3, length=2, rank=8).evaluate().mrr > 0.8


def test_a_thousand_relations_learn_over_vocabularies():
    rng, facts = random.Random(0), []
    for group in range(340):
        for _ in range(8):
            x, y, z = (f"e{rng.randrange(3000)}" for _ in range(3))
            facts += [(x, f"a{group}", y), (y, f"b{group}", z), (x, f"c{group}", z)]
    model = nsrules.learn(facts, epochs=3, length=2, rank=8)
    assert model.evaluate().mrr > 0.5  # the other two facts of a triangle are in the graph 64% of the time
    assert model.rules("c7")[0].rule == "c7(X, Y) ← a7(X, A) ∧ b7(A, Y)"


def clubs(seed):
    """Members follow their club's coaches, unless they have blocked them."""
    rng, facts, blocked, held = random.Random(seed), [], [], []
    for club in range(40):
        coaches = [f"{seed}coach{club}.{i}" for i in range(3)]
        facts += [(f"{seed}club{club}", "employs", coach) for coach in coaches]
        for member in (f"{seed}member{club}.{i}" for i in range(5)):
            rng.shuffle(coaches)
            facts += [(member, "joined", f"{seed}club{club}"), (member, "blocked", coaches[0])]
            held.append((member, "follows", coaches[1]))
            blocked.append((member, "follows", coaches[0]))
            facts.append((member, "follows", coaches[2]))
    return facts, held, blocked


def test_a_planted_rule_and_exception_are_found_and_carry_to_new_entities():
    facts, held, _ = clubs(0)
    model = nsrules.learn(facts + held, relation="follows", epochs=25)
    rules = model.rules("follows", top="all")
    assert "follows(X, Y) ← joined(X, A) ∧ employs(A, Y)" in [rule.rule for rule in rules[:2] if not rule.exception]
    assert next(rule for rule in rules if rule.exception).rule == "follows(X, Y) ← blocked(X, Y)"

    facts, held, blocked = clubs(1)
    answers = model.predict_each([(member, "follows", "?") for member, _, _ in held], top=1, data=facts)
    assert np.mean([found.answers[0].entity == fact[2] for found, fact in zip(answers, held, strict=True)]) > 0.97
    reasons = model.explain(*blocked[0], data=facts, top="all").reasons
    assert [(blocked[0][0], "blocked", blocked[0][2])] in [
        reason.paths[0] for reason in reasons if reason.kind == "exception"
    ]


def test_evaluate_never_tests_on_a_trained_fact(model, trees):
    swapped = {"train": named(trees, "valid"), "test": named(trees, "train")[:50] + named(trees, "test")[:10]}
    assert model.evaluate(data=nsrules.Dataset.from_splits(swapped)).queries == 20


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"rnak": 2}, "Did you mean 'rank'"),
        ({"rank": 0}, "rank must be a whole number"),
        ({"rank": 2.5}, "rank must be a whole number"),
        ({"seconds": float("nan")}, "seconds must be a number"),
        ({"method": "drum", "keep": 2}, "drum has no setting keep"),
        ({"normalize": False}, "signed-drum has no setting normalize"),
        ({"controller": "lsmt"}, "Did you mean 'lstm'"),
        ({"controller": "no_such.Module"}, "Cannot import"),
        ({"controller": lambda shape: torch.nn.Embedding(shape.queries, 3)}, "must return operator logits of shape"),
        ({"relation": "anut"}, "Did you mean 'aunt'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        nsrules.learn(SMALL, **settings)

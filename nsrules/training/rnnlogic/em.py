"""RNNLogic (Qu, Chen, Xhonneux, Bengio and Tang, 2021): a generator of rules and a reasoner, trained by EM."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nsrules.graph.paths import Body
from nsrules.predictors.horn import join_directions, reverse
from nsrules.predictors.reasoner import Reasoner
from nsrules.rules.clauses import Clause
from nsrules.settings import Settings
from nsrules.training import miner
from nsrules.training.rnnlogic import reasoning
from nsrules.training.rnnlogic.generators import Generator, LstmGenerator, TableGenerator
from nsrules.training.task import ENOUGH_TO_CHOOSE, Fitted, Task
from nsrules.util.display import counted
from nsrules.util.progress import log

# At effort 1, which takes about two minutes on two cores:
_SLICES = 12
_WARM_STEPS, _REFIT_STEPS = 1000, 150
_CELLS = 20_000_000  # of path counts that an E-step holds; a final reasoner holds twice as many
_ROUNDS = 4
_RIDGES = (30.0, 3.0)  # validation chooses


def resolve(task: Task, settings: Settings) -> Settings:
    if settings.length is None:
        settings = replace(settings, length=task.useful_length(longest=5))
    effort = float(np.clip((settings.seconds or 120) / 120, 0.01, 4))
    return settings.filled(
        effort=effort,
        rules=int(np.clip(1000 * math.sqrt(settings.effort or effort), 50, 1000)),
        generator="lstm",
        warm_start=True,
        contribution="reasoner",
        prior_weight=0.001,
    )


class _Run:
    def __init__(self, task: Task, settings: Settings) -> None:
        assert settings.length and settings.effort and settings.rules
        self.task, self.settings, self.effort, self.rule_count = task, settings, settings.effort, settings.rules
        queries = task.queries[np.random.default_rng(settings.seed).permutation(len(task.queries))]
        queries = task.hiding.apply(task.graph, queries, np.random.default_rng(settings.seed))
        self.asked = np.unique(queries.relations)
        self.queries = [queries[queries.relations == asked] for asked in self.asked]
        # A larger relation gets more of the room for path counts, though not in proportion.
        self.room = np.sqrt([len(some) for some in self.queries])
        self.room *= _CELLS * self.effort / self.room.sum()
        self.pace = min(self.effort, 1.5) * min(1, len(queries) / 3000)  # for the generator's steps
        torch.manual_seed(settings.seed)
        walkable = task.walkable(settings.head_only)
        self.generator: Generator
        if settings.generator == "table":
            self.generator = TableGenerator(len(self.asked), np.flatnonzero(walkable), settings.length, settings.seed)
        else:
            self.generator = LstmGenerator(self.asked, walkable, settings.length).to(task.device)

    def warm_start(self) -> None:
        """Fit the generator to mined rules, each weighted by its correct predictions and its confidence."""
        graph, mining = self.task.graph, replace(self.settings, closed_length=0, open_length=0, min_support=1)
        mined, _ = miner.mine(
            self.task, miner.resolve(mining), math.ceil(_SLICES * self.effort) + 2 * (mining.length or 0), math.inf
        )
        targets: dict[int, dict[Body, float]] = {asked: {} for asked in self.asked.tolist()}
        worth = np.sqrt(mined.correct * mined.confidences)
        for m in np.argsort(-worth, kind="stable").tolist():
            clause = Clause.from_row(mined.rows[m].tolist())
            if len(targets[clause.head]) < self.rule_count:
                targets[clause.head][clause.body] = worth[m]
                targets[graph.inverse(clause.head)][reverse(graph, clause.body)] = worth[m]
        self.generator.refit(list(targets.values()), 20 + int(_WARM_STEPS * self.pace))

    def _ground(self, bodies: list[list[Body]], room: float) -> list[reasoning.Groundings]:
        parts = zip(self.queries, bodies, room * self.room, strict=True)
        groundings = [reasoning.ground(self.task.graph, *part) for part in parts]
        self.task.train_queries += sum(len(some.firsts) for some in groundings)
        return groundings

    def em_round(self, ridge: float) -> dict[str, Any]:
        """Returns the best rule of the first query relation, with its score H and its probability after the refit."""
        settings, rows = self.settings, range(len(self.asked))
        bodies = [sorted(self.generator.sample(row, self.rule_count)) for row in rows]
        groundings = self._ground(bodies, 1)
        weights = reasoning.fit_weights(groundings, len(self.task.graph.entities), ridge, 20)[0]
        targets, leaders = [], []
        for row, some in enumerate(groundings):
            counted_ = settings.contribution == "counted"
            gains = (
                reasoning.counted_contributions(some)
                if counted_
                else reasoning.reasoner_contributions(some, weights[row])
            )
            # The E-step: H = contribution + a small multiple of the log prior.
            h = gains + (settings.prior_weight or 0) * self.generator.log_priors(row, bodies[row])
            order = np.argsort(-h, kind="stable")
            # The M-step's weights: all rules by H, as the authors' code has it, or the top K by their contribution.
            shares = gains if settings.select else h
            targets.append({bodies[row][m]: shares[m] for m in order[: settings.select] if h[m] > 0})
            leaders.append((bodies[row][order[0]], float(h[order[0]])))
        self.generator.refit(targets, 10 + int(_REFIT_STEPS * self.pace))
        (body, h_best), graph = leaders[0], self.task.graph
        rule = Clause(int(self.asked[0]), body).text(graph.entities, graph.relations)
        return {"rule": rule, "h": h_best, "mass": math.exp(self.generator.log_priors(0, [body])[0])}

    def final_reasoners(self, ridges: Sequence[float]) -> Iterator[tuple[Reasoner, float]]:
        """On the likeliest bodies: a reasoner and its loss for each ridge."""
        graph = self.task.graph
        bodies = [sorted(self.generator.likeliest(row, self.rule_count)) for row in range(len(self.asked))]
        groundings = self._ground(bodies, 2)
        for ridge in ridges:
            weights, bias, loss = reasoning.fit_weights(groundings, len(graph.entities), ridge, 40)
            by_asked = {
                asked: {body: weight for body, weight in zip(some, own.tolist(), strict=True) if weight}
                for asked, some, own in zip(self.asked.tolist(), bodies, weights, strict=True)
            }
            rules = {
                r: join_directions(graph, by_asked.get(r, {}), by_asked.get(graph.inverse(r), {}))
                for r in self.task.relations.tolist()
            }
            yield Reasoner(rules, bias, graph.entities), loss


def fit(task: Task, given: Settings) -> Fitted:
    settings = resolve(task, given)
    assert settings.length
    log.info(
        "Learning rnnlogic: length %d, %s a relation and direction",
        settings.length,
        counted(settings.rules or 0, "rule"),
    )
    run = _Run(task, settings)
    with task.off_the_clock():
        reasoning.ground(task.graph, run.queries[0][:1], [(0,)], 1)
        task.validate(
            Reasoner({r: [] for r in task.relations.tolist()}, np.zeros(len(task.graph.entities)), task.graph.entities),
            1,
        )
        torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch
    history: list[dict[str, Any]] = []
    limit = task.validation_limit(4 * (settings.effort or 1), settings.length)

    def finish(rounds: int, name: str, ridges: Sequence[float]) -> Fitted:
        replay = replace(settings, seconds=None, epochs=None, steps=(rounds,))
        tried = (
            Fitted(reasoner, replace(replay, decay=ridge), loss, task.validate(reasoner, limit), history)
            for ridge, (reasoner, loss) in zip(ridges, run.final_reasoners(ridges), strict=True)
        )
        fitted = max(tried, key=lambda one: one.mrr)
        history.append({"seconds": task.elapsed(), "rounds": rounds, "loss": fitted.loss, "valid_mrr": fitted.mrr})
        log.info("  %s: loss %.3f, validation MRR %.3f", name, fitted.loss, fitted.mrr)
        return fitted

    if state := task.resumed():
        best, (rounds, seconds_to_finish) = Fitted.restored(task, state["best"], settings), state["progress"]
        history = best.history
        run.generator.load_state_dict(state["generator"])
        torch.set_rng_state(state["random"])
    else:
        if settings.warm_start:
            run.warm_start()
        began = task.elapsed()
        best = finish(0, "warm start", _RIDGES if settings.decay is None else [settings.decay])
        rounds, seconds_to_finish = 0, task.elapsed() - began

    def snapshot() -> dict[str, Any]:
        generator = {"generator": run.generator.state_dict(), "random": torch.get_rng_state()}
        return {"best": best.state(task), "progress": (rounds, seconds_to_finish), **generator}

    task.keep(snapshot)
    ridge = best.settings.decay or 0.0
    wanted = sum(settings.steps) if settings.steps is not None else settings.epochs or _ROUNDS
    seconds_a_round = seconds_to_finish
    while (
        rounds < wanted
        and not task.interrupted
        and task.elapsed() + seconds_a_round + 1.5 * seconds_to_finish < (settings.seconds or math.inf)
    ):
        began, rounds = task.elapsed(), rounds + 1
        history.append({"round": rounds, **run.em_round(ridge)})
        seconds_a_round = task.elapsed() - began
        log.info("  EM round %d", rounds)
        task.keep(snapshot)
    if rounds:
        trained = finish(rounds, f"after {counted(rounds, 'EM round')}", [ridge])
        if trained.mrr >= best.mrr or settings.steps or len(task.valid) < ENOUGH_TO_CHOOSE:
            best = trained
        else:
            log.info("The EM rounds did not improve on the warm start, which is kept")
    task.train_seconds = task.elapsed()
    return best

"""One round of RNNLogic for one relation: train a reasoner on candidate rules, and keep those that contribute most."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.errors import InputError
from nsrules.graph.paths import Body
from nsrules.graph.steps import facts_of, largest_relations_first
from nsrules.learners.rnnlogic import reasoning
from nsrules.learners.rnnlogic.bodies import WalkEstimator, count_sampled_bodies, select_rules
from nsrules.learners.rnnlogic.grounding import Groundings, Parameters, ground
from nsrules.learners.rnnlogic.plan import RIDGES, EmPlan
from nsrules.training import costs
from nsrules.training.training_data import TrainingData

_ITERATIONS = 25  # of L-BFGS, on all candidate rules
_ITERATIONS_OF_KEPT = 15  # of L-BFGS, on the rules that are kept
_MIN_CONTRIBUTION = 0.05  # in nats over all queries; a rule that contributes less is not worth reading
# Among hundreds of new rules some contribute only through sampling noise, and they must not displace proven ones.
_INITIAL_CONTRIBUTION = -2.0
_MINED_FACTS_RANGE = (50, 20_000)  # the number of facts between whose entities paths are sampled
_MINED_PER_RULE = 4  # the generator is pretrained on this many bodies per rule that a relation may keep


class RelationModel(NamedTuple):
    """One relation's part of the reasoner."""

    bodies: list[Body]
    parameters: Parameters
    mean_contributions: np.ndarray  # [M] an exponential moving average over the rounds

    @classmethod
    def empty(cls) -> "RelationModel":
        """Return a model without rules."""
        return cls([], Parameters(np.empty(0), reasoning.default_priors()), np.empty(0))


class RoundResult(NamedTuple):
    """The result of one round of training for one relation."""

    models: dict[float, RelationModel]  # the kept rules, fitted under each ridge penalty
    losses: dict[float, float]  # by ridge penalty, summed over the queries
    contributions: dict[Body, float]  # of all candidate rules
    queries: int
    work: int
    mined: Mapping[Body, float] = {}  # in the warm start, the bodies to pretrain the generator on, and their utility


class RelationTrainer:
    """Trains the relations of one run, one per call. It is safe to use from several threads."""

    def __init__(self, data: TrainingData, plan: EmPlan) -> None:
        self.data = data
        self.plan = plan
        self.walkable = data.walkable(plan.head_only)
        if not self.walkable.any():
            raise InputError("Every relation is excluded or head-only, so a rule would have nothing to use.")
        self.estimator = WalkEstimator(data.graph.stated)
        facts = data.queries.facts
        self.relations: list[int] = largest_relations_first(facts, np.unique(facts[:, 1])).tolist()
        self.facts = {relation: facts_of(data.graph, relation) for relation in self.relations}

        # A relation's share of the work grows with the square root of its number of queries.
        shares = np.sqrt(data.queries.counts[self.relations])
        budgets = shares * (costs.RNNLOGIC_WORK_PER_ROUND * plan.effort / shares.sum())
        self.budgets = dict(zip(self.relations, budgets.tolist(), strict=True))

    def warm_start(self, relation: int) -> RoundResult:
        """Train on the best of the bodies whose paths connect the heads and tails of the relation's facts."""
        plan = self.plan
        rng = np.random.default_rng([plan.seed, relation])
        if not plan.warm_start:  # only the priors are fitted
            return self._train(relation, RelationModel.empty(), [], RIDGES[0], plan.ridges, rng)
        mined = self._mine(relation, rng)
        bodies = self._single_steps(relation) + self._select(relation, mined, multiple=2)
        result = self._train(relation, RelationModel.empty(), bodies, RIDGES[0], plan.ridges, rng)
        return result._replace(mined={body: mined[body] for body in self._select(relation, mined, _MINED_PER_RULE)})

    def em_round(
        self, relation: int, number: int, model: RelationModel, sampled: list[Body], ridge: float
    ) -> RoundResult:
        """Train on the rules of `model` together with the `sampled` bodies, which are ordered likeliest first."""
        present = set(model.bodies)
        new = [body for body in sampled if body not in present]
        if self.plan.contribution == "reasoner":  # counted contributions must also see the useless bodies
            by_rank = np.linspace(1, 0, len(new), endpoint=False).tolist()
            new = self._select(relation, dict(zip(new, by_rank, strict=True)), multiple=1)
        rng = np.random.default_rng([self.plan.seed, relation, number])
        return self._train(relation, model, new, ridge, [ridge], rng)

    def _mine(self, relation: int, rng: np.random.Generator) -> dict[Body, float]:
        """Mine bodies, each with the utility (its sampled paths) / √(1 + the entities that it reaches)."""
        fact_count = int(np.clip(self.budgets[relation] / costs.RNNLOGIC_WORK_PER_VOTER, *_MINED_FACTS_RANGE))
        facts = self.facts[relation]
        facts = facts[rng.integers(len(facts), size=min(fact_count, _MINED_FACTS_RANGE[0] * len(facts)))]
        path_counts = count_sampled_bodies(self.data.graph.stated, facts, self.walkable, self.plan.length, rng)
        reach = self.estimator.reach(relation, list(path_counts))
        utility = np.array(list(path_counts.values())) / np.sqrt(1 + reach.entities)
        return dict(zip(path_counts, utility.tolist(), strict=True))

    def _single_steps(self, relation: int) -> list[Body]:
        """List the one-step bodies. They need no supporting path, since they may earn a negative weight."""
        graph = self.data.graph
        heads = np.unique(self.facts[relation][:, 0])
        steps = graph.operators_at(heads).tolist()
        bodies: list[Body] = [(step,) for step in steps if self.walkable[step] and step != relation]
        reach = self.estimator.reach(relation, bodies)
        return self._select(relation, dict(zip(bodies, reach.entities.tolist(), strict=True)), multiple=1)

    def _select(self, relation: int, utility: dict[Body, float], multiple: int) -> list[Body]:
        """Select bodies that can reach an answer, within `multiple` times the limits on a relation's rules."""
        bodies = list(utility)
        reach = self.estimator.reach(relation, bodies)
        values = np.where(reach.entities > 0, list(utility.values()), 0)
        chosen = select_rules(values, reach.work, multiple * self.plan.rules, multiple * self.plan.walk)
        return [bodies[index] for index in chosen.tolist()]

    def _train(
        self,
        relation: int,
        model: RelationModel,
        new: list[Body],
        ridge: float,
        final_ridges: Sequence[float],
        rng: np.random.Generator,
    ) -> RoundResult:
        """Fit the rules of `model` and the `new` ones, select the best, and refit those under each final penalty.

        Each round samples different queries, so the model moves only halfway to the new estimate, as in stepwise EM.
        """
        plan = self.plan
        bodies = model.bodies + new
        old = Parameters(np.append(model.parameters.weights, np.zeros(len(new))), model.parameters.priors)
        old_means = np.append(model.mean_contributions, np.full(len(new), _INITIAL_CONTRIBUTION))
        step_size = 0.5 if model.bodies else 1.0

        def moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
            return before + step_size * (after - before)

        triples = np.concatenate([self.facts[relation], facts_of(self.data.negatives, relation)])
        groundings = ground(self.data, rng.permutation(triples), bodies, old, self.budgets[relation], rng)
        full_fit, _ = reasoning.fit_parameters(groundings, old, ridge, _ITERATIONS)
        contributions = self._contributions(groundings, full_fit)
        mean_contributions = moved(old_means, contributions)

        work = self.estimator.reach(relation, bodies).work
        kept = select_rules(mean_contributions - _MIN_CONTRIBUTION, work, plan.rules, plan.walk)
        kept_bodies = [bodies[rule] for rule in kept.tolist()]
        kept_groundings = groundings.of_rules(kept)
        start = Parameters(full_fit.weights[kept], full_fit.priors)
        models = {}
        losses = {}
        for final_ridge in final_ridges:
            new_fit, losses[final_ridge] = reasoning.fit_parameters(
                kept_groundings, start, final_ridge, _ITERATIONS_OF_KEPT
            )
            parameters = Parameters(moved(old.weights[kept], new_fit.weights), moved(old.priors, new_fit.priors))
            models[final_ridge] = RelationModel(kept_bodies, parameters, mean_contributions[kept])
        by_body = dict(zip(bodies, contributions.tolist(), strict=True))
        return RoundResult(models, losses, by_body, len(groundings.firsts), groundings.work)

    def _contributions(self, groundings: Groundings, fitted: Parameters) -> np.ndarray:
        if self.plan.contribution == "counted":
            return reasoning.counted_contributions(groundings)
        return reasoning.reasoner_contributions(groundings, fitted)

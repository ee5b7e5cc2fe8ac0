"""Trying out rules for one relation: a reasoner is trained on them, and the ones that contribute most are kept."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.errors import InputError
from nsrules.graph.paths import Body
from nsrules.graph.steps import facts_of, largest_relations_first
from nsrules.learners.rnnlogic import reasoning
from nsrules.learners.rnnlogic.bodies import Fanouts, best_buys, path_votes
from nsrules.learners.rnnlogic.grounding import Groundings, Parameters, ground
from nsrules.learners.rnnlogic.plan import RIDGES, Plan
from nsrules.training import costs
from nsrules.training.training_data import TrainingData

_ITERATIONS = 25  # of L-BFGS, with all the rules that are tried
_ITERATIONS_OF_KEPT = 15
_LEAST_MERIT = 0.05  # in nats over all queries; a rule that gives less is not worth reading
_NEWCOMERS_MERIT = -2.0  # among hundreds of new rules some contribute by chance, and they must not oust proven ones
_VOTERS = (50, 20_000)  # the fewest and the most facts beside which paths are sampled
_MINED_PER_RULE = 4  # the generator first learns so many bodies for each that a relation may keep


class Section(NamedTuple):
    """One relation's part of the reasoner."""

    bodies: list[Body]
    parameters: Parameters
    merits: np.ndarray  # [M] each rule's contribution, as a running mean over the rounds

    @classmethod
    def empty(cls) -> "Section":
        """Return a section without rules."""
        return cls([], Parameters(np.empty(0), reasoning.usual_priors()), np.empty(0))


class Trial(NamedTuple):
    """What came of trying out rules for one relation."""

    sections: dict[float, Section]  # the rules that are kept, as they are fitted under each ridge
    losses: dict[float, float]  # likewise, summed over the queries
    contributions: dict[Body, float]  # of all that were tried
    queries: int
    work: int
    mined: Mapping[Body, float] = {}  # in the warm start, bodies for the generator to learn, with their worth


class Trials:
    """Tries out rules for the relations of one run. Several threads may use it at once."""

    def __init__(self, data: TrainingData, plan: Plan) -> None:
        self.data = data
        self.plan = plan
        self.walkable = data.walkable(plan.head_only)
        if not self.walkable.any():
            raise InputError("Every relation is excluded or head-only, so a rule would have nothing to use.")
        self.fanouts = Fanouts(data.graph.stated)
        facts = data.queries.facts
        self.relations: list[int] = largest_relations_first(facts, np.unique(facts[:, 1])).tolist()
        self.facts = {relation: facts_of(data.graph, relation) for relation in self.relations}

        # A larger relation gets more of the work, though not in proportion.
        shares = np.sqrt(data.queries.counts[self.relations])
        budgets = shares * (costs.RNNLOGIC_WORK_PER_ROUND * plan.effort / shares.sum())
        self.budgets = dict(zip(self.relations, budgets.tolist(), strict=True))

    def warm_start(self, relation: int) -> Trial:
        """Try the best of the bodies that link the relation's facts."""
        plan = self.plan
        rng = np.random.default_rng([plan.seed, relation])
        if not plan.warm_start:  # only the priors are fitted
            return self._try(relation, Section.empty(), [], RIDGES[0], plan.ridges, rng)
        mined = self._mine(relation, rng)
        bodies = self._single_steps(relation) + self._best(relation, mined, multiple=2)
        trial = self._try(relation, Section.empty(), bodies, RIDGES[0], plan.ridges, rng)
        return trial._replace(mined={body: mined[body] for body in self._best(relation, mined, _MINED_PER_RULE)})

    def em_round(self, relation: int, number: int, section: Section, sampled: list[Body], ridge: float) -> Trial:
        """Try the `sampled` bodies, of which the first are the likeliest, beside the rules of the `section`."""
        present = set(section.bodies)
        new = [body for body in sampled if body not in present]
        if self.plan.contribution == "reasoner":  # a counted contribution tells against a useless body too
            promise = np.linspace(1, 0, len(new), endpoint=False).tolist()
            new = self._best(relation, dict(zip(new, promise, strict=True)), multiple=1)
        rng = np.random.default_rng([self.plan.seed, relation, number])
        return self._try(relation, section, new, ridge, [ridge], rng)

    def _mine(self, relation: int, rng: np.random.Generator) -> dict[Body, float]:
        """Value each body by the paths that follow it, over the root of how many entities it reaches in all."""
        voters = int(np.clip(self.budgets[relation] / costs.RNNLOGIC_WORK_PER_VOTER, *_VOTERS))
        facts = self.facts[relation]
        facts = facts[rng.integers(len(facts), size=min(voters, _VOTERS[0] * len(facts)))]
        votes = path_votes(self.data.graph.stated, facts, self.walkable, self.plan.length, rng)
        reach = self.fanouts.reach(relation, list(votes))
        worth = np.array(list(votes.values())) / np.sqrt(1 + reach.entities)
        return dict(zip(votes, worth.tolist(), strict=True))

    def _single_steps(self, relation: int) -> list[Body]:
        """List the bodies of one step. They need no path to speak for them, since they may be exceptions."""
        graph = self.data.graph
        heads = np.unique(self.facts[relation][:, 0])
        steps = graph.operators_at(heads).tolist()
        bodies: list[Body] = [(step,) for step in steps if self.walkable[step] and step != relation]
        reach = self.fanouts.reach(relation, bodies)
        return self._best(relation, dict(zip(bodies, reach.entities.tolist(), strict=True)), multiple=1)

    def _best(self, relation: int, worth: dict[Body, float], multiple: int) -> list[Body]:
        """Choose bodies that can reach an answer, within so many times the limits on a relation's rules."""
        bodies = list(worth)
        reach = self.fanouts.reach(relation, bodies)
        values = np.where(reach.entities > 0, list(worth.values()), 0)
        chosen = best_buys(values, reach.work, multiple * self.plan.rules, multiple * self.plan.walk)
        return [bodies[place] for place in chosen.tolist()]

    def _try(
        self,
        relation: int,
        section: Section,
        new: list[Body],
        ridge: float,
        final_ridges: Sequence[float],
        rng: np.random.Generator,
    ) -> Trial:
        """Train a reasoner on the `section`'s rules and the `new` ones, and again on the best under each final ridge.

        Each round draws other queries, so the section moves only half way to what they say. That is stepwise EM.
        """
        plan = self.plan
        bodies = section.bodies + new
        old = Parameters(np.append(section.parameters.weights, np.zeros(len(new))), section.parameters.priors)
        old_merits = np.append(section.merits, np.full(len(new), _NEWCOMERS_MERIT))
        step_size = 0.5 if section.bodies else 1.0

        def moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
            return before + step_size * (after - before)

        triples = np.concatenate([self.facts[relation], facts_of(self.data.negatives, relation)])
        groundings = ground(self.data, rng.permutation(triples), bodies, old, self.budgets[relation], rng)
        of_all, _ = reasoning.fit_parameters(groundings, old, ridge, _ITERATIONS)
        contributions = self._contributions(groundings, of_all)
        merits = moved(old_merits, contributions)

        kept = best_buys(merits - _LEAST_MERIT, self.fanouts.reach(relation, bodies).work, plan.rules, plan.walk)
        kept_bodies = [bodies[rule] for rule in kept.tolist()]
        kept_groundings = groundings.of_rules(kept)
        start = Parameters(of_all.weights[kept], of_all.priors)
        sections = {}
        losses = {}
        for final_ridge in final_ridges:
            new_fit, losses[final_ridge] = reasoning.fit_parameters(
                kept_groundings, start, final_ridge, _ITERATIONS_OF_KEPT
            )
            parameters = Parameters(moved(old.weights[kept], new_fit.weights), moved(old.priors, new_fit.priors))
            sections[final_ridge] = Section(kept_bodies, parameters, merits[kept])
        by_body = dict(zip(bodies, contributions.tolist(), strict=True))
        return Trial(sections, losses, by_body, len(groundings.firsts), groundings.work)

    def _contributions(self, groundings: Groundings, fitted: Parameters) -> np.ndarray:
        if self.plan.contribution == "counted":
            return reasoning.counted_contributions(groundings)
        return reasoning.reasoner_contributions(groundings, fitted)

"""Letting small relations borrow strength from the others.

A *template* is a rule that mentions only its own relation and wildcards, such as the mirror r(X, Y) ← r(Y, X). The
templates' weights are fitted once, to a few facts of every relation. A small relation's score is then the mean of its
own score and that of the templates that it lacks, so its own rules are halved. That shrinks it towards what holds in
general.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.sparse import vstack

from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import Feature, facts_of
from nsrules.learners.plain_rules.baseline import masses_at_answers
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.all_relations import FitPlan
from nsrules.learners.plain_rules.fit.candidates import Teacher, default_features
from nsrules.learners.plain_rules.fit.conversion import rounded, scaled
from nsrules.learners.plain_rules.fit.examples import BodyMasses, examples_of, training_queries
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit
from nsrules.learners.plain_rules.fit.pool import make_pool, masses_of, true_targets
from nsrules.learners.plain_rules.fit.relation import FitOptions, prune_to_nothing
from nsrules.learners.plain_rules.rules import Family, PriorTerm, RelationRules
from nsrules.training.training_data import TrainingData


def _bodies(graph: Graph, relation: int, length: int, has_wildcards: bool) -> list[Body]:
    inverse, linked = graph.inverse(relation), graph.stay
    bodies: list[Body] = [
        (inverse,),
        (relation, relation),
        (relation, inverse),
        (inverse, relation),
        (relation, inverse, relation),
    ]
    if has_wildcards:
        for count in (1, 2, 3):
            wildcards = (linked,) * count
            bodies += [wildcards, (*wildcards, relation), (relation, *wildcards)]
    return [body for body in bodies if len(body) <= length]


def _for_relation(graph: Graph, templates: RelationRules, relation: int) -> RelationRules:
    """Rewrite the templates, which are the rules of relation 0, for another relation."""
    steps = {0: relation, graph.inverse(0): graph.inverse(relation), graph.stay: graph.stay}
    families = [
        Family(weight, tuple(rule._replace(body=tuple(steps[step] for step in rule.body)) for rule in rules))
        for weight, rules in templates.families
    ]
    priors = [PriorTerm(end, Feature(steps[step], counts), weight) for end, (step, counts), weight in templates.priors]
    return RelationRules(tuple(families), tuple(priors), templates.itself)


def _fit_templates(
    data: TrainingData, teacher: Teacher, plan: FitPlan, relations: list[int], fact_count: int, length: int
) -> RelationRules:
    """Fit the templates of at most `length` steps to `fact_count` facts, equally many per relation."""
    graph = data.graph
    rng = np.random.default_rng(plan.seed)
    sampled = fixed_sample(np.array(relations), hp.TEMPLATE_RELATIONS).tolist()
    parts = []
    masses = []
    for relation in sampled:
        facts = rng.permutation(facts_of(graph, relation))[: fact_count // len(sampled)]
        own = examples_of(teacher, training_queries(data, graph, facts, rng), rng)
        premises = [Premise(body) for body in _bodies(graph, relation, length, plan.options.has_wildcards)]
        parts += own
        masses.append(masses_of(own, premises, teacher.widest).at_cells)

    premises = [Premise(body) for body in _bodies(graph, 0, length, plan.options.has_wildcards)]
    computed = BodyMasses(vstack(masses, format="csr"), work=np.zeros(len(premises)))
    pool, terms = make_pool(parts, premises, computed, ([], []), sum(len(part.queries) for part in parts))
    width = pool.cells.features.shape[1]
    pool.cells.features[:] = np.concatenate(
        [part.features(default_features(graph, int(part.queries.relations[0])), width) for part in parts]
    )
    terms = terms._replace(features=(default_features(graph, 0), default_features(graph, graph.inverse(0))))
    pool.cells.targets[:] = true_targets(parts)  # the teacher knows little of a rare relation
    pool.signs[pool.signs < 0] = 0  # an exception of one relation may be a rule of another

    fit = FamilyFit(pool, np.flatnonzero(pool.signs), rng, exception_families=1)
    fit.train(2 * hp.STEPS)
    fit.assign_families()
    path = prune_to_nothing(fit, terms, RelationRules(), pool.cells.targets, None, FitOptions(hp.MAX_TEMPLATES))
    return path.models[path.best_index(pool.query_count // 2, hp.TEMPLATE_PENALTY)].rules


def _mean(own: RelationRules, general: RelationRules, borrowed: list[Premise]) -> RelationRules:
    """Return the mean of a relation's own score, and that of the `general` prior terms and `borrowed` rules."""
    families = list(own.families)
    for weight, rules in general.families:
        if kept := tuple(rule for rule in rules if rule.premise in borrowed):
            families.append(Family(weight, kept))
    weights: dict[tuple[str, Feature], float] = defaultdict(float)
    for end, feature, weight in (*own.priors, *general.priors):
        weights[end, feature] += weight
    return RelationRules(
        families=tuple(Family(rounded(weight / 2), rules) for weight, rules in families),
        priors=tuple(PriorTerm(*term, rounded(weight / 2)) for term, weight in weights.items()),
        itself=rounded((own.itself + general.itself) / 2),
        constants=scaled(own.constants, 1 / 2),
    )


def _shrunk(
    graph: Graph, relation: int, own: RelationRules, general: RelationRules, room: int, hub_limit: int | None
) -> RelationRules:
    """Return a relation's rules with at most `room` of the `general` ones, if those reach facts that its own miss."""
    premises = [premise for premise in general.premises() if premise not in own.premises()]
    queries = Queries.ask(*facts_of(graph, relation).T).hiding(graph)
    if own.families or len(queries) >= hp.RARE_FACTS:
        is_reached = masses_at_answers(graph, queries, premises, hub_limit) > 0
        supporting = [member.premise for member in own.members() if member.weight > 0]
        is_missed = ~masses_at_answers(graph, queries, supporting, hub_limit).any(axis=1)
        if not is_reached[is_missed].any():
            return own
        premises = [premises[m] for m in np.flatnonzero(is_reached.any(axis=0))]
    return _mean(own, general, premises[:room]) if premises[:room] else own


def borrow_strength(
    data: TrainingData, teacher: Teacher, plan: FitPlan, chosen: Mapping[int, RelationRules], length: int
) -> dict[int, RelationRules]:
    """Return new rules for the small relations that borrow templates, which have at most `length` steps."""
    graph = data.graph
    small = [relation for relation in chosen if data.queries.counts[relation] <= hp.MAX_BORROWER_FACTS]
    if not small or len(chosen) == 1:
        return {}
    fact_count = int(np.clip(hp.MAX_BORROWER_FACTS * len(small), *hp.TEMPLATE_FACTS))  # few borrowers merit less work
    templates = _fit_templates(data, teacher, plan, list(chosen), fact_count, length)
    changed = {}
    for relation in small:
        own = chosen[relation]
        room = plan.options.max_rules - len(own.members())
        rules = _shrunk(graph, relation, own, _for_relation(graph, templates, relation), room, teacher.widest)
        if rules != own:
            changed[relation] = rules
    return changed

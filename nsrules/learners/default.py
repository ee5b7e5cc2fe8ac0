"""The default method, `plain-rules`: signed DRUM searches the graph, and a few Horn rules are fitted to what it found.

There are far too many rule bodies to try them all, and gradient descent cannot move from one body to another. Signed
DRUM is a continuous relaxation of that search. It is accurate but hard to read, so it serves only as the teacher.
"""

from dataclasses import replace

from nsrules.learners.plain_rules.fit.all_relations import FitPlan, fit_all_relations
from nsrules.learners.plain_rules.fit.choice import choose_rules, warn_of_shifted_validation
from nsrules.learners.plain_rules.fit.decisions import apply_decisions, read_decisions, report_left_out
from nsrules.learners.plain_rules.fit.schedule import FitCosts, Schedule
from nsrules.learners.plain_rules.fit.templates import borrow_strength
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.precompile import precompiling
from nsrules.learners.signed_drum.planning import budget_of
from nsrules.learners.signed_drum.search import SignedDrumSearch
from nsrules.settings import Settings
from nsrules.training.budget import announce_duration
from nsrules.training.fitted import Fitted
from nsrules.training.task import Task
from nsrules.util.display import counted
from nsrules.util.progress import log

_SEARCH_SHARE = 0.5  # of the budget
_MIN_SEARCH_SHARE = 0.27  # of a time limit that the fit's fixed costs nearly use up
_TEACHERS_KEEP = 24  # named relations per step, where facts are many. Nobody reads the teacher, so it is pruned less


def fit(task: Task, settings: Settings) -> Fitted[PlainRules]:
    """Learn plain rules for the relations of the `task`."""
    data = task.data
    settings, added_rules = read_decisions(data, settings)  # the settings with_rule and without_rule
    plan = FitPlan.of(data, settings)
    if not data.has_few_facts:
        settings = settings.filled(keep=_TEACHERS_KEEP)

    with precompiling() as precompiler:
        # 1. Plan the work of the search and of the fit.
        budget = budget_of(task, settings)
        search = SignedDrumSearch(task, settings, budget.share(_SEARCH_SHARE), for_teacher=True)
        edges_per_query = task.sizes.of(search.first_plan.length, search.first_plan.widest).work
        available = len(plan.graphs) * data.queries.counts  # a fact can be asked on each copy of the graph
        costs = FitCosts(available, len(data.graph.entities), edges_per_query)
        relations = data.relations[data.queries.counts[data.relations] > 0].tolist()
        fit_budget = budget._replace(planned=(1 - _SEARCH_SHARE) * budget.planned)
        schedule = Schedule(relations, costs, fit_budget, task.clock, settings.fitted_facts)
        spare_share = 1 - schedule.fixed_seconds() / budget.planned
        search.deadline = budget.deadline * max(_SEARCH_SHARE * spare_share, _MIN_SEARCH_SHARE)
        will_overrun = schedule.planned_seconds > fit_budget.planned  # the smallest samples take too long
        if not budget.has_deadline or will_overrun:
            announce_duration(min(search.estimated_seconds(), search.deadline) + schedule.planned_seconds)

        # 2. Search: train the teacher.
        searched = search.best_rulebook()
        teacher = searched.predictor.as_teacher()
        if task.clock.heard_ctrl_c() and not task.clock.train_queries:
            raise KeyboardInterrupt  # the search took no step, so there is nothing to fit rules to

        # 3. Fit each relation's rules at every size.
        log.info("Fitting at most %s per relation", counted(plan.options.max_rules, "path rule"))
        fits = fit_all_relations(task, teacher, plan, schedule)
        with task.clock.paused():
            precompiler.wait()

    # 4. Choose each relation's size, with a penalty per rule that the held-out loss selects.
    warn_of_shifted_validation(fits, data.graph.relations)
    chosen = choose_rules(fits)

    # 5. Shrink the small relations towards the rules that hold for relations in general.
    is_interrupted = task.clock.heard_ctrl_c()
    borrowers = {} if is_interrupted else borrow_strength(data, teacher, plan, chosen, search.first_plan.length)
    chosen |= borrowers
    if borrowers:
        log.info(
            "%s also got rules that hold for this graph's relations in general",
            counted(len(borrowers), "small relation"),
        )

    # 6. Remove and add the rules that the user has named.
    if settings.without_rule or added_rules:
        as_learned = PlainRules(chosen, teacher.widest)
        chosen |= apply_decisions(data, as_learned, settings.without_rule, added_rules, plan.seed)
        report_left_out(data.graph, chosen, added_rules)

    # 7. Count each rule's support and confidence.
    predictor = PlainRules.counted(chosen, teacher.widest, data.dataset.graph)
    rule_count = sum(len(rules.members()) + len(rules.constants) for rules in chosen.values())
    log.info("Kept %s for %s", counted(rule_count, "rule"), counted(len(chosen), "relation"))

    # Record the settings that repeat this run. One sample size stands for all relations if they are equal.
    sizes = tuple(fitted.allowed_size for fitted in fits.values())
    fitted_facts = sizes[:1] if len(set(sizes)) == 1 else sizes
    replay = replace(
        searched.settings, rules=plan.options.max_rules, tests=plan.options.max_tests, fitted_facts=fitted_facts
    )
    history = [*searched.history, {"seconds": task.clock.elapsed(), "plain_rules": rule_count}]
    return Fitted(predictor, replay, history, searched.loss, trials=searched.trials)

"""Measure what each heuristic of the plain-rules fit gains, by validation MRR on small graphs.

python scripts/ablate.py CACHE                      # all heuristics on, then each one off
python scripts/ablate.py CACHE steps "steps,work"   # the named ones off, alone or together

The search for each graph runs once and is kept in the folder CACHE, and each relation is fitted to a fixed number of
facts. So the results do not depend on the machine's load. NSRULES_DATA names the folder of public data sets.
"""

import argparse
import logging
import math
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from bench.measuring import public_set

import nsrules
from nsrules.evaluation import evaluate
from nsrules.learners.plain_rules.fit import hyperparameters
from nsrules.learners.plain_rules.fit.all_relations import FitPlan, fit_relation
from nsrules.learners.plain_rules.fit.choice import choose_rules
from nsrules.learners.plain_rules.fit.templates import borrow_strength
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.signed_drum.file import RULEBOOK
from nsrules.learners.signed_drum.rulebook import Rulebook
from nsrules.settings import Settings
from nsrules.training.training_data import TrainingData, prepare
from nsrules.util.parallel import use_threads

FITTED_FACTS = {
    "codex-s": 400,
    "umls": 200,
    "kinship": 300,
    "grail/fb237_v1": 200,
    "family": 800,
    "grail/nell_v1": 600,
    "grail/WN18RR_v1": 900,
}

# The values of `hyperparameters` that switch each heuristic off.
SWITCHES = {
    "teacher": {"TEACHER_SHARE": 0},
    "dropout": {"DROPOUT_GRAPHS": 0},
    "exceptions": {"EXCEPTION_BODIES": 0},
    "dense": {"DENSE_EXCEPTION_RATIO": 0},
    "density": {"MASSES_PER_QUERY": math.inf},
    "damping": {"DAMPING": 0},
    "steps": {"STEP_PENALTY": 1},
    "work": {"EDGES_PER_PENALTY": math.inf},
    "constants": {"MAX_RULES_PER_ANSWER": 0},
    "named": {"MIN_WILDCARD_GAIN": -math.inf},
    "borrowing": {"MAX_BORROWER_FACTS": 0},
    "samples": {"MAX_SAMPLE_MULTIPLE": 1},
    "exchanges": {"EXCHANGES": 0},
    "priors": {"MIN_PRIOR_SALIENCY": 0},
}


def teacher_for(graph: str, data: TrainingData, cache: Path) -> Rulebook:
    path = cache / f"{graph.replace('/', '_')}.json"
    if not path.exists():
        model = nsrules.learn(data.dataset, method="signed-drum", members=1, measure=False)
        path.write_bytes(model.contents.predictor.to_files(data.dataset)[RULEBOOK])
    return Rulebook.from_files({RULEBOOK: path.read_bytes()}, data.dataset, {}).as_teacher()


def refit(graph: str, off: list[str], options: argparse.Namespace) -> list[float]:
    """Return the validation MRR, and the numbers of rules, of their steps and of prior terms."""
    logging.disable(logging.WARNING)
    for name in off:
        vars(hyperparameters).update(SWITCHES[name])
    data = prepare(nsrules.load_data(public_set(graph)), ())
    plan = FitPlan.of(data, Settings(seed=options.seed, rules=options.rules))
    with use_threads(1):
        teacher = teacher_for(graph, data, options.cache)
        relations = np.unique(data.queries.facts[:, 1]).tolist()
        fits = {relation: fit_relation(data, teacher, plan, relation, FITTED_FACTS[graph]) for relation in relations}
        chosen = choose_rules(fits)
        chosen |= borrow_strength(data, teacher, plan, chosen, length=3)
        metrics = evaluate(PlainRules(chosen, teacher.widest), data.graph, data.dataset.known, data.valid, 3000)
    steps = [len(premise.body) for rules in chosen.values() for premise in rules.premises()]
    return [metrics.mrr, len(steps), sum(steps), sum(len(rules.priors) for rules in chosen.values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("off", nargs="*", default=["", *SWITCHES], help=f"of {', '.join(SWITCHES)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rules", type=int)
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)

    print("off", *FITTED_FACTS, "mean", "rules", "steps per rule", "prior terms", sep="\t")
    for names in options.off:
        off = [name for name in names.split(",") if name]
        with ProcessPoolExecutor() as pool:  # new processes, so that the switches of earlier rows are undone
            futures = [pool.submit(refit, graph, off, options) for graph in FITTED_FACTS]
        mrrs, rules, steps, priors = np.array([future.result() for future in futures]).T
        sizes = f"{rules.sum():.0f}", f"{steps.sum() / rules.sum():.2f}", f"{priors.sum():.0f}"
        print(names or "none", *(f"{mrr:.4f}" for mrr in [*mrrs, mrrs.mean()]), *sizes, sep="\t", flush=True)


if __name__ == "__main__":
    main()

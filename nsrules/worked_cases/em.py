"""RNNLogic's worked case: EM with a tabular generator, whose probability concentrates on one rule over the rounds."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from nsrules.data import academic
from nsrules.data.dataset import with_extra_facts
from nsrules.errors import InputError
from nsrules.evaluation import answer_position, filtered_scores
from nsrules.graph.queries import Queries
from nsrules.learners.running import run_method
from nsrules.predictors.base import Predictor
from nsrules.settings import Settings
from nsrules.training.training_data import TrainingData, prepare
from nsrules.util.display import Result
from nsrules.worked_cases import section


class EmRound(TypedDict):
    round: int
    rule: str  # the rule with the highest H, its score in the E-step
    mass: float  # its probability under the generator, after the M-step
    selected: int  # the number of rules that the M-step refitted on
    h: float
    runner_up_h: float | None
    accuracy: float  # the share of the queries whose answer that round's reasoner puts strictly first


@dataclass(frozen=True, repr=False)
class EmCase(Result):
    """RNNLogic's rounds on the academic graph."""

    chains: int  # the number of bodies that the generator can produce
    prior_weight: float
    rounds: list[EmRound]

    def __str__(self) -> str:
        rows = []
        for entry in self.rounds:
            runner_up = "" if entry["runner_up_h"] is None else f"{entry['runner_up_h']:.4f}"
            figures = [f"{entry['mass']:.6f}", str(entry["selected"]), f"{entry['h']:.4f}", runner_up]
            rows.append([str(entry["round"]), *figures, f"{entry['accuracy']:.2f}", entry["rule"]])
        title = (
            f"EM over {self.chains:,} chains, each with the mass {1 / self.chains:.6f} in an untrained table; "
            f"H = contribution + {self.prior_weight:g} · ln mass"
        )
        return section(title, ["round", "mass", "selected", "H", "next H", "accuracy", "best rule"], rows, ">>>>>><")


def run_case(settings: Settings) -> EmCase:
    """Run RNNLogic on the academic graph with these `settings`, which must name one relation to learn."""
    if len(settings.relation) != 1 or settings.seconds or settings.steps:
        raise InputError("The EM table is of one relation and a number of epochs. Set just those, or name --data.")
    data = prepare(with_extra_facts(academic(), settings.extra_fact), settings.relation).excluding(settings.exclude)
    outcome = run_method(data, settings, measure=False)
    traces = [entry for entry in outcome.record["history"] if "rule" in entry]
    rounds = []
    for trace in traces:
        predictor = outcome.predictor
        if trace is not traces[-1]:  # a run keeps only one reasoner, but a shorter run repeats its first rounds
            predictor = run_method(data, replace(settings, epochs=trace["round"]), measure=False).predictor
        rounds.append(
            EmRound(
                round=trace["round"],
                rule=trace["rule"],
                mass=trace["mass"],
                selected=trace["selected"],
                h=trace["h"],
                runner_up_h=trace["runner_up_h"],
                accuracy=_accuracy(predictor, data),
            )
        )
    steps = int(data.walkable(settings.head_only).sum())
    chains = sum(steps**length for length in range(1, outcome.settings["length"] + 1))
    return EmCase(chains, outcome.settings["prior_weight"], rounds)


def _accuracy(predictor: Predictor, data: TrainingData) -> float:
    """Return the share of training facts whose tail is ranked strictly first, with that fact hidden."""
    queries = Queries.ask(*data.queries.facts.T).hiding(data.graph)
    scored = filtered_scores(predictor.score, data.graph, data.dataset.known, queries)
    places = [answer_position(queries.answers[row], scores) for row, scores in scored]
    return float(np.mean([place.better + place.tied == 1 for place in places]))

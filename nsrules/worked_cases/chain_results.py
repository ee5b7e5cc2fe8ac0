"""The result of a worked case of DRUM or Neural-LP, and how it is printed."""

from dataclasses import dataclass
from typing import TypedDict

from nsrules.util.display import Result, counted
from nsrules.worked_cases import section


class GradientErrors(TypedDict):
    """The largest errors of the hand-derived gradients, relative to the largest gradient."""

    largest: float  # 0 if no path reaches an answer, in which case the errors are meaningless
    finite_differences: float
    probed: int  # the number of scalar parameters checked by finite differences
    autograd: float
    numbers: int  # the total number of scalar parameters


class EpochLoss(TypedDict):
    epoch: int
    loss: float


class WeightedRule(TypedDict):
    rule: str
    weight: float


class ScoredQuery(TypedDict):
    head: str
    expected: str
    scores: dict[str, float]
    replayed: list[str]  # the entities that the extracted rules reach over the training facts


class Derived(TypedDict):
    head: str
    tail: str
    true: bool  # whether the rules that define the case derive it too


@dataclass(frozen=True, repr=False)
class WorkedCase(Result):
    """The result of training DRUM or Neural-LP on a worked case."""

    case: str
    method: str
    backend: str
    device: str
    rank: int
    gradients: GradientErrors | None  # None for a user's controller, which has no NumPy reference
    trace: list[EpochLoss]
    loss: float
    floor: float | None  # the lower bound on the loss at rank 1, if it is known
    rules: list[WeightedRule]
    answers: list[ScoredQuery]
    mean_answer_score: float
    exact_answers: int  # the queries for which the model scores the expected entity and no other
    exact_replays: int  # the same for the extracted rules
    transfer: list[Derived]

    def __str__(self) -> str:
        heading = f"{self.case}: {self.method} at rank {self.rank}, on {self.device} ({self.backend})"
        sections = [self._gradients(), self._training(), self._rules(), self._replay(), self._transfer()]
        return "\n\n".join([heading, *sections])

    def _gradients(self) -> str:
        errors = self.gradients
        if errors is None:
            return "This controller has no hand-derived gradients. `nsrules.check_gradients` checks its autograd."
        if errors["largest"] == 0:
            return "No path reaches an answer, so every gradient is 0 and there is nothing to check."
        rows = [
            ["finite differences", f"{errors['finite_differences']:.2e}", f"{errors['probed']:,}"],
            ["autograd", f"{errors['autograd']:.2e}", f"{errors['numbers']:,}"],
        ]
        title = "Hand-derived gradients (NumPy), before training"
        return section(title, ["against", "relative error", "numbers"], rows, "<>>")

    def _training(self) -> str:
        rows = [[str(entry["epoch"]), f"{entry['loss']:.4f}"] for entry in self.trace]
        summary = f"Final loss {self.loss:.4f}"
        if self.floor is not None:
            summary += f"   (the rank-1 floor is 4 ln 4 = {self.floor:.4f})"
        return section("Loss trace", ["epoch", "loss"], rows, ">>", summary)

    def _rules(self) -> str:
        rows = [[f"{rule['weight']:.3f}", rule["rule"]] for rule in self.rules]
        return section("Extracted rules, weighted by their products of attention", ["weight", "rule"], rows, "><")

    def _replay(self) -> str:
        rows = []
        for query in self.answers:
            scores = "  ".join(f"{entity} {score:.2f}" for entity, score in query["scores"].items())
            rows.append([query["head"], query["expected"], scores, ", ".join(query["replayed"])])
        count = len(self.answers)
        summary = (
            f"Exact answer sets: {self.exact_answers} of {count} by the scores, {self.exact_replays} of {count} by the "
            f"replay. Mean score of the expected answers: {self.mean_answer_score:.4f}"
        )
        title = "Symbolic replay of those rules over the training facts, with sets and no weights"
        return section(title, ["query", "expected", "scores", "replay"], rows, "<<<<", summary)

    def _transfer(self) -> str:
        title = f"Transfer: with the held-out facts added, the rules derive {counted(len(self.transfer), 'more fact')}"
        if not self.transfer:
            return title
        rows = [
            [f"{self.case}({fact['head']}, {fact['tail']})", "yes" if fact["true"] else "no"] for fact in self.transfer
        ]
        return section(title, ["fact", "true"], rows, "<<")

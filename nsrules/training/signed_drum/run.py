"""One training run of signed DRUM: learn, prune while training on, settle.

A run is twenty rounds. The learning rate and the pruning depend on the round alone, so a round may end by the
clock, and the number of steps that each round took replays the run exactly.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsrules.graph.profiles import profiles_of
from nsrules.graph.queries import Queries
from nsrules.neural.signed_drum import SignedDrum
from nsrules.settings import Settings
from nsrules.training.signed_drum.pruning import FirstCut, PrunedTable, Tally
from nsrules.training.signed_drum.to_rulebook import to_rulebook
from nsrules.training.signed_drum.vocabulary import choose_vocabulary
from nsrules.training.task import Fitted, Task
from nsrules.training.trainer import Trainer, fresh_controller
from nsrules.util.progress import log

ROUNDS = 20
_WATCH, _CUT, _PRUNED = 3, 6, 12  # the rounds before which the tally starts, the first cut falls, and the last
_FIRST_OPERATORS, _FIRST_TERMS, _PRIOR_TERMS_A_NAME = 32, 64, 4
# Shares of the learning rate: the prior and the conditions have many features, and fit noise sooner than the steps do.
_PACES = {"controller": 1.0, "prior": 0.2, "conditions": 0.3}
_FEW_FACTS_PACES = {**_PACES, "prior": 0.05}
_FEW_FACTS_GAINS = 3.0  # the rules' log gains start this far to either side, so that they specialise
_NETWORK_RATE = 0.02  # for a controller that is not a table
_STAND_INS = 256  # groups of entities, for those that no path reaches; all groups, if walks are as large as that
_WEIGHT_PENALTY = 0.002  # a rule must lower the loss by this much for each unit of its weight


class _Run:
    def __init__(self, task: Task, settings: Settings) -> None:
        assert (
            settings.length
            and settings.rank
            and settings.keep
            and settings.learning_rate
            and settings.damping is not None
        )
        self.task, self.settings, self.rate = task, settings, settings.learning_rate
        torch.manual_seed(settings.seed)
        listed = task.size(settings.length, settings.widest).entities
        self.model = SignedDrum(
            len(task.graph.relations),
            settings.length,
            settings.rank,
            fresh_controller(settings),
            damping=settings.damping,
            no_return=bool(settings.no_return),
            widest=settings.widest or None,
            conditions=bool(settings.conditions),
            rivals=settings.rivals or 0,
            focus=settings.focus or 0,
            sample=_STAND_INS if 2 * listed < len(profiles_of(task.graph).sizes) else None,
            backend=task.backend,
            asked=task.asked,
            vocabulary=choose_vocabulary(task, settings.length, settings.rank, settings.widest or None),
        )
        self.paces = _FEW_FACTS_PACES if task.has_few_facts else _PACES
        if task.has_few_facts and settings.rank > 1:
            self.model.log_gain.data += torch.linspace(-_FEW_FACTS_GAINS, _FEW_FACTS_GAINS, settings.rank)
        self.trainer = Trainer(task, self.model, settings, self._penalty, skip_stranded=True)
        # For the steps, the prior and the conditions: how many names the first cut leaves, and how many the last.
        last = settings.keep, _PRIOR_TERMS_A_NAME * settings.keep, settings.conditions or 0
        first = min(_FIRST_OPERATORS, round(0.6 * self.model.named)), _FIRST_TERMS, _FIRST_TERMS // 2
        self.names = [(max(pair), pair[1]) for pair in zip(first, last, strict=True)]
        self.cut: FirstCut | None = None
        self.tables: list[PrunedTable] = []
        self.optimizer = self._optimizer()
        # Adam moves a relation that is in a share p of the batches about √p as fast; its decay is slowed to match.
        shares = task.queries.counts[task.asked] / len(task.queries)
        self.presence = self.model.weight.new_tensor(np.sqrt(1 - (1 - shares) ** settings.batch_size))

    def _optimizer(self) -> torch.optim.Optimizer:
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.model.named_parameters():
            in_network = name.startswith("controller.") and self.settings.controller != "table" and not self.tables
            pace = _NETWORK_RATE if in_network else self.paces.get(name.partition(".")[0], 1.0)
            groups.setdefault((pace, (self.settings.decay or 0) * name.endswith(".own")), []).append(parameter)
        return torch.optim.AdamW(
            [{"params": some, "pace": pace, "weight_decay": decay} for (pace, decay), some in groups.items()],
            fused=True,
        )

    def _penalty(self, batch: Queries) -> Tensor:
        rows = torch.as_tensor(self.model.asked.searchsorted(batch.relations)).to(self.task.device, non_blocking=True)
        return _WEIGHT_PENALTY * self.model.weight.index_select(0, rows).abs().sum()

    @torch.no_grad()
    def _decay_pruned(self, *_: Any) -> None:
        """Without this, pruned steps sharpen until they fit single facts."""
        assert self.tables and self.settings.decay is not None
        for table, pace in zip(self.tables, self.paces.values(), strict=False):
            factors = (1 - self.rate_now * pace * self.settings.decay * self.presence).clamp_min(0)
            for parameter in table.parameters():
                parameter.mul_(factors.view(-1, *[1] * (parameter.dim() - 1)))

    def prune_to(self, round_: int) -> None:
        """Bring the model to the size that it has in this round."""
        if round_ >= _WATCH and self.cut is None:
            self.cut = FirstCut(self.model, *(first for first, _ in self.names))
        if round_ >= _CUT and self.cut and not self.tables:
            self.tables = self.cut.apply()
            self.trainer.adopt_parameters()
            self.optimizer = self._optimizer()
            self.optimizer.register_step_post_hook(self._decay_pruned)
        if self.tables:
            share = min(1, (round_ - _CUT) / (_PRUNED - _CUT))
            for table, (first, last), fixed in zip(self.tables, self.names, (1, 0, 0), strict=False):
                sensitivity = self.optimizer.state.get(table.named, {}).get("exp_avg_sq")
                table.shrink(round(first * (last / first) ** share), sensitivity, fixed)

    def _tallies(self) -> list[Tally]:
        return self.cut.tallies if self.cut and not self.tables else []

    def state(self) -> dict[str, Any]:
        tallies = [tensor for tally in self._tallies() for tensor in (tally.positions, tally.sums)]
        return {"trainer": self.trainer.state(self.optimizer), "tallies": tallies}

    def restore(self, state: dict[str, Any], taken: list[int]) -> None:
        self.prune_to(len(taken) - 1)  # gives the model the shape that it had
        self.trainer.restore(self.optimizer, state["trainer"], sum(taken))
        for own, saved in zip(self.state()["tallies"], state["tallies"], strict=True):
            own.copy_(saved)

    def train(self, round_: int, steps: float, until: float) -> int:
        self.prune_to(round_)
        self.rate_now = self.rate * min(1, 2 * (ROUNDS - 0.5 - round_) / ROUNDS)  # level, then falling to nothing
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate_now * group["pace"]
        taken = self.trainer.train(self.optimizer, steps, until)
        for tally in self._tallies():
            tally.merge()
        return taken


def fit(task: Task, settings: Settings, steps: float, until: float, valid_limit: int) -> Fitted:
    """Take `steps` steps in all, or those of `settings.steps`; with fewer in each round if the clock requires."""
    run = _Run(task, settings)
    taken: list[int] = []
    if settings.steps is not None:
        plan: list[float] = list(settings.steps)
    else:
        plan = [steps] * ROUNDS if math.isinf(steps) else np.diff(np.arange(ROUNDS + 1) * int(steps) // ROUNDS).tolist()
    history: list[dict[str, Any]] = []
    if state := task.resumed():
        taken, history = state["taken"], state["history"]
        run.restore(state, taken)
    for round_, planned in list(enumerate(plan))[len(taken) :]:
        now = task.elapsed()
        taken.append(run.train(round_, planned, now + (until - now) / (len(plan) - round_)))
        history.append({"seconds": task.elapsed(), "steps": sum(taken), "loss": run.trainer.loss})
        if task.interrupted:
            break
        task.keep(lambda: {"taken": taken, "history": history, **run.state()})
    run.prune_to(ROUNDS)
    rulebook = to_rulebook(run.model, np.flatnonzero(task.queries.counts))
    replay = replace(settings, epochs=None, seconds=None, steps=tuple(taken))
    fitted = Fitted(rulebook, replay, run.trainer.loss, task.validate(rulebook, valid_limit), history)
    history[-1]["valid_mrr"] = fitted.mrr
    log.info("  step %s: loss %.3f, validation MRR %.3f", f"{sum(taken):,}", run.trainer.loss or math.nan, fitted.mrr)
    return fitted

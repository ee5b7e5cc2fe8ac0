"""One training run of signed DRUM, with gradual pruning in its middle rounds.

A run is twenty rounds. The learning rate and the pruning depend on the round alone, so a round may end by the
clock, and the number of steps that each round took replays the run exactly.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.walk import Walk
from nsrules.graph.profiles import profiles_of
from nsrules.learners.signed_drum.planning import SignedDrumPlan
from nsrules.learners.signed_drum.pruning import GradientTally, InitialPruning, PrunedTable
from nsrules.learners.signed_drum.rulebook import Rulebook
from nsrules.learners.signed_drum.to_rulebook import to_rulebook
from nsrules.learners.signed_drum.vocabulary import choose_vocabulary
from nsrules.neural.controllers import fresh_controller
from nsrules.neural.signed_drum import SignedDrum
from nsrules.training.batches import batches
from nsrules.training.fitted import History
from nsrules.training.state_file import State
from nsrules.training.task import Task
from nsrules.training.trainer import Trainer

ROUNDS = 20
_FIRST_WATCHED_ROUND = 3  # from this round on, squared gradients are accumulated for pruning
_FIRST_PRUNING_ROUND = 6
_LAST_PRUNING_ROUND = 12

# How many named entries remain after the first pruning.
_FIRST_OPERATORS = 32  # for each step
_FIRST_OPERATOR_SHARE = 0.6  # of all operators, if that is fewer
_FIRST_PRIOR_TERMS = 64
_FIRST_CONDITIONS = 32
_PRIOR_TERMS_PER_NAME = 4  # in the end, for each of the names that a step keeps

# Factors on the learning rate. The prior and the conditions have many features, and so overfit sooner.
_RATE_FACTORS = {"controller": 1.0, "prior": 0.2, "conditions": 0.3}
_FEW_FACTS_RATE_FACTORS = {**_RATE_FACTORS, "prior": 0.05}
_NETWORK_RATE_FACTOR = 0.02  # for a controller that is not a table

_FEW_FACTS_GAINS = 3.0  # the rules' log gains start this far to either side, so that they specialise
_SAMPLED_GROUPS = 256  # of entities, from which the softmax's sum over those that no path reaches is estimated
_WEIGHT_PENALTY = 0.002  # a rule must lower the loss by this much for each unit of its weight


class Trained(NamedTuple):
    """What a run gives."""

    rulebook: Rulebook
    steps_taken: tuple[int, ...]  # in each round
    loss: float | None
    history: History


class _PruningSchedule(NamedTuple):
    """How many names each row of one table keeps."""

    first: int  # after the first pruning
    last: int  # after the last
    fixed: int = 0  # further names, which are never dropped

    def names_at(self, progress: float) -> int:
        """Interpolate geometrically, for a `progress` from 0 at the first pruning to 1 at the last."""
        return round(self.first * (self.last / self.first) ** progress)


def even_rounds(steps: int) -> list[int]:
    """Share the `steps` among the rounds as evenly as whole numbers allow."""
    steps_before = np.arange(ROUNDS + 1) * steps // ROUNDS
    return np.diff(steps_before).tolist()


def train(task: Task, plan: SignedDrumPlan, rounds: Sequence[int], deadline: float, stage: str) -> Trained:
    """Take the steps of each of the `rounds`, or fewer if the `deadline` requires. `stage` names it in checkpoints."""
    run = _Run(task, plan)
    saved = task.checkpoint.resumed(stage)
    if saved:
        run.restore(saved)
    run.trainer.expect(sum(rounds[len(run.steps_taken) :]), deadline)
    for number in range(len(run.steps_taken), len(rounds)):
        now = task.clock.elapsed()
        seconds_per_round = (deadline - now) / (len(rounds) - number)
        run.train_round(rounds[number], now + seconds_per_round)
        if task.clock.cut_short:
            break
        task.checkpoint.offer(stage, run.state)

    run.trainer.progress.close()
    run.prune_for(ROUNDS)  # a run that ended early is pruned all the same
    trained_relations = np.flatnonzero(task.data.queries.counts)
    rulebook = to_rulebook(run.model, trained_relations, task.data.graph.excluded)
    return Trained(rulebook, tuple(run.steps_taken), run.trainer.loss, run.history)


def _build_model(task: Task, plan: SignedDrumPlan) -> SignedDrum:
    data = task.data
    torch.manual_seed(plan.seed)
    # Where a walk reaches about as many entities as there are groups, summing over all groups costs little more.
    entities_reached = task.sizes.of(plan.length, plan.widest).entities
    has_many_groups = len(profiles_of(data.graph).sizes) > 2 * entities_reached
    widest = plan.widest or None
    model = SignedDrum(
        len(data.graph.relations),
        plan.length,
        plan.rank,
        fresh_controller(plan.controller),
        damping=plan.damping,
        no_return=plan.no_return,
        widest=widest,
        conditions=plan.conditions > 0,
        rivals=plan.rivals,
        focus=plan.focus,
        sample=_SAMPLED_GROUPS if has_many_groups else None,
        backend=task.device.backend,
        asked=data.asked,
        vocabulary=choose_vocabulary(data, plan.length, plan.rank, widest),
    )
    if data.has_few_facts and plan.rank > 1:
        model.log_gain.data += torch.linspace(-_FEW_FACTS_GAINS, _FEW_FACTS_GAINS, plan.rank)
    return model


def _pruning_schedules(plan: SignedDrumPlan, operators: int) -> dict[str, _PruningSchedule]:
    """Say for each part of the model how far it is pruned, when a step can name this many `operators`."""
    first_operators = min(_FIRST_OPERATORS, round(_FIRST_OPERATOR_SHARE * operators))
    prior_terms = _PRIOR_TERMS_PER_NAME * plan.keep
    return {
        "controller": _PruningSchedule(max(first_operators, plan.keep), plan.keep, fixed=1),  # *stay* is never dropped
        "prior": _PruningSchedule(max(_FIRST_PRIOR_TERMS, prior_terms), prior_terms),
        "conditions": _PruningSchedule(max(_FIRST_CONDITIONS, plan.conditions), plan.conditions),
    }


class _Run:
    """One model in training, with its optimiser, its pruning and the rounds that it has been through."""

    def __init__(self, task: Task, plan: SignedDrumPlan) -> None:
        data = task.data
        self.clock = task.clock
        self.plan = plan
        self.model = _build_model(task, plan)
        stream = batches(
            data.graph,
            data.queries_with_negatives,
            data.hiding,
            plan.batch_size,
            plan.seed,
            plan.dropout,
            skip_isolated=True,
        )
        self.trainer = Trainer(task, self.model, stream, plan.batch_size, self._penalty)
        self.steps_taken: list[int] = []  # in each round
        self.history: History = []

        self.schedules = _pruning_schedules(plan, self.model.named)
        self.watcher: InitialPruning | None = None  # from the first watched round until the first pruning
        self.pruned: dict[str, PrunedTable] = {}  # from the first pruning on, by the part of the model

        self.rate_factors = _FEW_FACTS_RATE_FACTORS if data.has_few_facts else _RATE_FACTORS
        self.optimizer = self._make_optimizer()
        # Adam moves a relation that is in a share p of the batches about √p as fast; its decay is slowed to match.
        share_of_queries = data.queries.counts[data.asked] / len(data.queries)  # [Q]
        share_of_batches = 1 - (1 - share_of_queries) ** plan.batch_size
        self.decay_shares = self.model.weight.new_tensor(np.sqrt(share_of_batches))

    def train_round(self, steps: int, deadline: float) -> None:
        """Prune as the next round requires, and take its `steps`, or those that begin before the `deadline`."""
        number = len(self.steps_taken)
        self.prune_for(number)
        # The rate is constant for the first half of the run, and then decays linearly to 0.
        learning_rate = self.plan.learning_rate * min(1, 2 * (ROUNDS - 0.5 - number) / ROUNDS)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["rate_factor"]
        tallied = [tensor for tally in self._tallies() for tensor in tally.state().values()]
        self.steps_taken.append(self.trainer.train(self.optimizer, steps, deadline, also_updated=tallied))
        for tally in self._tallies():
            tally.merge()
        seconds = self.clock.elapsed()
        self.history.append({"seconds": seconds, "steps": sum(self.steps_taken), "loss": self.trainer.loss})

    def prune_for(self, round_number: int) -> None:
        """Bring the model to the size that it has in this round."""
        if round_number >= _FIRST_WATCHED_ROUND and self.watcher is None and not self.pruned:
            self.watcher = InitialPruning(
                self.model,
                operators=self.schedules["controller"].first,
                prior_terms=self.schedules["prior"].first,
                conditions=self.schedules["conditions"].first,
            )
        if round_number >= _FIRST_PRUNING_ROUND and self.watcher is not None:
            self._prune_initially(self.watcher)
        progress = min(1, (round_number - _FIRST_PRUNING_ROUND) / (_LAST_PRUNING_ROUND - _FIRST_PRUNING_ROUND))
        for part, table in self.pruned.items():
            schedule = self.schedules[part]
            squared_gradients = self.optimizer.state.get(table.named, {}).get("exp_avg_sq")  # Adam's running mean
            table.shrink(schedule.names_at(progress), squared_gradients, schedule.fixed)

    def _prune_initially(self, watcher: InitialPruning) -> None:
        """Replace the model's parts by pruned tables, which need an optimiser of their own."""
        tables = watcher.apply()  # there is none for the conditions if the model has none
        self.pruned = dict(zip(("controller", "prior", "conditions"), tables, strict=False))
        self.watcher = None
        self.trainer.adopt_parameters()
        self.optimizer = self._make_optimizer()
        self.optimizer.register_step_post_hook(self._decay_pruned)

    def _make_optimizer(self) -> torch.optim.Optimizer:
        """Group the parameters by their learning rate and their weight decay."""
        has_network = self.plan.controller != "table" and not self.pruned
        groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
        for name, parameter in self.model.named_parameters():
            part = name.partition(".")[0]
            rate_factor = (
                _NETWORK_RATE_FACTOR if part == "controller" and has_network else self.rate_factors.get(part, 1.0)
            )
            # What a table holds for one relation alone decays, and what all relations share does not.
            decay = self.plan.decay if name.endswith(".own") else 0.0
            groups[rate_factor, decay].append(parameter)
        options = [
            {"params": members, "rate_factor": rate_factor, "weight_decay": decay}
            for (rate_factor, decay), members in groups.items()
        ]
        return torch.optim.AdamW(options, fused=True)

    def _penalty(self, walk: Walk) -> Tensor:
        """Return [B] an L1 penalty on the weights of each query's rules."""
        (rows,) = walk.upload(self._row_of_each_query)
        return _WEIGHT_PENALTY * self.model.weight.index_select(0, rows).abs().sum(1)

    def _row_of_each_query(self, walk: Walk) -> Sequence[np.ndarray]:
        return [self.model.asked.searchsorted(walk.queries.relations)]

    @torch.no_grad()
    def _decay_pruned(self, *_: object) -> None:
        """Apply weight decay to the pruned tables, whose steps would otherwise sharpen until they fit single facts."""
        # In a CUDA graph the optimiser's rates are tensors, so that they can change between replays.
        rates = {parameter: group["lr"] for group in self.optimizer.param_groups for parameter in group["params"]}
        for table in self.pruned.values():
            decays = rates[table.named] * self.plan.decay * self.decay_shares  # [Q]
            factors = (1 - decays).clamp_min(0)
            for parameter in table.parameters():
                other_axes = (1,) * (parameter.dim() - 1)
                parameter.mul_(factors.view(-1, *other_axes))

    def _tallies(self) -> list[GradientTally]:
        return [] if self.watcher is None else self.watcher.tallies

    def state(self) -> State:
        """Return what a checkpoint holds of the run."""
        return {
            "steps_taken": self.steps_taken,
            "history": self.history,
            "trainer": self.trainer.state(self.optimizer),
            "tallies": [tally.state() for tally in self._tallies()],
        }

    def restore(self, state: State) -> None:
        """Resume from a `state`."""
        self.steps_taken = state["steps_taken"]
        self.history = state["history"]
        self.prune_for(len(self.steps_taken) - 1)  # gives the model the shape that it had
        self.trainer.restore(self.optimizer, state["trainer"], sum(self.steps_taken))
        for tally, saved in zip(self._tallies(), state["tallies"], strict=True):
            tally.restore(saved)

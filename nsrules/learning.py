"""`nsrules.learn`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nsrules.backends.choice import choose_backend, choose_device
from nsrules.data import Dataset, load_data
from nsrules.errors import InputError
from nsrules.evaluation import evaluate
from nsrules.model import Model
from nsrules.settings import Settings, with_config
from nsrules.storage import Contents
from nsrules.training import attention as fit_mass
from nsrules.training import miner
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.device_ranking import DeviceRanker
from nsrules.training.rnnlogic import em as rnnlogic
from nsrules.training.signed_drum import search
from nsrules.training.task import ENOUGH_TO_CHOOSE, Fitted, Task
from nsrules.util import memory
from nsrules.util.display import counted
from nsrules.util.parallel import thread_count, use_threads
from nsrules.util.process_group import process_group
from nsrules.util.progress import log

_SECONDS_A_FINAL_RANKING, _TRIAL_FACTS = 20, 200
_BYTES_A_FACT = 200  # of memory for the indexes, beyond the data itself
_LEARNERS = {
    "signed-drum": search.fit,
    "drum": fit_mass.fit,
    "neural-lp": fit_mass.fit,
    "anyburl": miner.fit,
    "rnnlogic": rnnlogic.fit,
}


def learn(
    data: Any,
    *,
    config: str | Path | None = None,
    names: str | os.PathLike[str] | None = None,
    measure: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Model:
    """Learn rules from a file, a folder of splits, a built-in name, triples or a DataFrame.

    `settings` are the fields of `Settings`, such as method, length, rank, seconds and seed; they override those of
    the `config` file. `names` is a file of display labels. Without `measure`, the final validation and test metrics
    are left out. Ctrl-C ends training early with the best model so far. With the path of a `checkpoint`, a killed
    run can `resume`. The keywords of `load_data` are passed on.
    """
    reading = {name: settings.pop(name, None) for name in ("columns", "delimiter", "encoding", "header")}
    chosen = Settings.parse(with_config(config, settings))
    if process_group().size > 1 and chosen.method in ("anyburl", "rnnlogic"):
        raise InputError(f"The method {chosen.method} runs in one process. Start it without torchrun.")
    device = choose_device(chosen.device)
    backend = choose_backend(chosen.backend, device)
    dataset, relations = prepare(load_data(data, names, **reading), chosen.relation)
    chosen = replace(chosen, relation=tuple(dataset.relations[r] for r in relations) if chosen.relation else ())

    path = None if checkpoint is None else Path(checkpoint)
    saved = process_group().from_leader(lambda: Checkpoint.open(path, dataset, chosen, resume))
    if not process_group().leads:
        saved.path = None
    task = Task(dataset, relations, dataset.held_out("valid", relations), device, backend, checkpoint=saved)
    if device.type == "cuda":
        task.ranker = DeviceRanker(backend, device)
    with use_threads(chosen.threads), _own_torch_state(backend, device), task.stopping_on_ctrl_c():
        try:
            fitted = _LEARNERS[chosen.method](task, chosen)
        except InputError:
            saved.discard_if_empty()
            raise
        record: dict[str, Any] = {
            "method": chosen.method,
            "columns": dict(dataset.columns),
            "files": dict(dataset.files),
            "backend": backend,
            "device": device.type,
            "processes": process_group().size,
            "train_queries": task.train_queries,
            "train_seconds": task.train_seconds,
            "seconds": task.elapsed(),
            "loss": fitted.loss,
            "interrupted": task.interrupted,
            "hides_every_link": task.hiding.every_link,
            "trials": fitted.trials,
        }
        for split, facts in (("valid", task.valid), ("test", dataset.held_out("test", relations))):
            record[split] = _measure(task, fitted, split, facts) if measure and len(facts) else None
        record["interrupted"] = task.interrupted  # a Ctrl-C while measuring counts too
    resolved = fitted.settings.to_dict()
    return Model(
        Contents(
            fitted.scorer, dataset, relations, resolved, {**record, "settings": resolved, "history": fitted.history}
        )
    )


def _measure(task: Task, fitted: Fitted, split: str, facts: np.ndarray) -> dict[str, Any]:
    """On a sample, if ranking a few facts shows that all of them would take long."""
    measure = partial(evaluate, fitted.scorer, task.graph, task.data.known, ranker=task.ranker)
    measure(facts[:1])  # compiles
    began = task.elapsed()
    trial = measure(facts, _TRIAL_FACTS)
    if not trial.sampled_from:
        return trial.to_dict()
    limit = 500 * max(1, int(_SECONDS_A_FINAL_RANKING / (task.elapsed() - began) * _TRIAL_FACTS / 500))
    limit = _TRIAL_FACTS if task.interrupted else limit
    if len(facts) > limit:
        log.info(
            "Measuring on %s of the %s %s facts; `evaluate` ranks them all", f"{limit:,}", f"{len(facts):,}", split
        )
    return measure(facts, limit).to_dict()


def prepare(dataset: Dataset, names: tuple[str, ...]) -> tuple[Dataset, np.ndarray]:
    """The data with its held-out facts, and the relations to learn."""
    memory.require(_BYTES_A_FACT * len(dataset.train), f"Learning from {len(dataset.train):,} facts")
    relations = (
        np.unique([dataset.relations.find(name) for name in names]) if names else np.arange(len(dataset.relations))
    )
    split = dataset.with_held_out(relations if names else None)
    if not np.isin(relations, split.train[:, 1]).any() or (names and not np.isin(relations, split.train[:, 1]).all()):
        split = dataset  # too few facts to spare any
    if len(dataset.test) and len(split.valid) < ENOUGH_TO_CHOOSE:
        split = dataset  # so few validation facts would decide nothing
    for relation in np.setdiff1d(relations, split.train[:, 1]) if names else ():
        raise InputError(f"The training split has no fact of {dataset.relations[relation]!r} to learn from.")
    log.info(
        "Read %s, %s and %s: %s to train, %s to validate, %s to test",
        counted(split.known.fact_count, "fact"),
        counted(len(split.entities), "entity", "entities"),
        counted(len(split.relations), "relation"),
        *(f"{len(facts):,}" for facts in (split.train, split.valid, split.test)),
    )
    return split, relations


@contextmanager
def _own_torch_state(backend: str, device: torch.device) -> Iterator[None]:
    """Leave the caller's random state and thread count as they were.

    Beside the fused kernels torch gets one thread: its idle threads spin, and would take the kernels' cores.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1 if backend == "fused" else thread_count())
    try:
        with (
            torch.random.fork_rng(devices=[torch.cuda.current_device()] if device.type == "cuda" else []),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_num_threads(before)

"""Run a learning method: set up its task, call its fit, and assemble the record of the run."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from numba.core import event
from threadpoolctl import threadpool_limits

from nsrules.errors import InputError
from nsrules.evaluation import Ranker
from nsrules.methods import METHODS
from nsrules.settings import Settings
from nsrules.training.checkpoints import Checkpoint
from nsrules.training.clock import Clock
from nsrules.training.device import Device, device_for
from nsrules.training.fitted import Fitted, RunResult
from nsrules.training.task import Task
from nsrules.training.training_data import TrainingData
from nsrules.util.parallel import use_threads
from nsrules.util.process_group import process_group


class _PauseWhileCompiling(event.Listener):
    """Pauses the clock while any thread compiles a kernel or loads one from disk."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock

    def on_start(self, started: event.Event) -> None:
        self.clock.pause()

    def on_end(self, ended: event.Event) -> None:
        self.clock.resume()


def run_method(
    data: TrainingData,
    settings: Settings,
    *,
    measure: bool = True,
    checkpoint_path: Path | None = None,
    resume: bool = False,
) -> RunResult:
    """Learn from `data`, the result of `prepare`, with the method that the `settings` name.

    If `measure` is set, the record includes validation and test metrics. If `checkpoint_path` is given, the run saves
    its state there, and with `resume` it continues from the state that an earlier run saved.
    """
    method = METHODS[settings.method]
    device = device_for(settings)
    fit = method.fit()  # imported before the clock starts
    if settings.relation:  # the user may have given labels, in any order
        settings = replace(settings, relation=tuple(data.dataset.relations[r] for r in data.relations))
    excluded_attributes = [text for text in settings.exclude if not data.dataset.relations.matching_ids(text)]
    settings = replace(settings, exclude=(*data.dataset.excluded, *excluded_attributes))

    checkpoint = Checkpoint.open(checkpoint_path, data.dataset, settings, resume)
    task = Task.of(data, checkpoint, device, _gpu_ranker(device) if method.takes("backend") else None)
    torch_state = device.own_torch_state() if method.uses_torch else nullcontext()
    with (
        use_threads(settings.threads),
        threadpool_limits(1, "blas"),  # a threaded BLAS sums in an order that depends on the number of cores
        event.install_listener("numba:compiler_lock", _PauseWhileCompiling(task.clock)),
        torch_state,
        task.clock.listening_for_ctrl_c(),
    ):
        try:
            fitted = fit(task, settings)
        except InputError:
            checkpoint.discard_if_empty()
            raise
        record = _record_of(task, fitted)
        for split in ("valid", "test"):
            metrics = task.validation.final_metrics(fitted.predictor, split, task.clock) if measure else None
            record[split] = None if metrics is None else metrics.to_dict()

    resolved = fitted.settings.to_dict()
    record["interrupted"] = task.clock.heard_ctrl_c()  # at any moment of the run, even after the last step
    record["settings"] = resolved
    record["history"] = fitted.history
    return RunResult(fitted.predictor, resolved, record)


def _gpu_ranker(device: Device) -> Ranker | None:
    if device.name != "cuda":
        return None
    import torch  # imported here because the miner does not need it

    from nsrules.learners.device_ranking import DeviceRanker

    return DeviceRanker(device.backend, torch.device(device.name))


def _record_of(task: Task, fitted: Fitted) -> dict[str, Any]:
    """Describe the training that has just ended."""
    dataset = task.data.dataset
    return {
        "method": fitted.settings.method,
        "date": date.today().isoformat(),
        "data": dataset.name,
        "cross_validated": task.data.cross_validates,
        "columns": dict(dataset.columns),
        "files": dict(dataset.files),
        "backend": task.device.backend,
        "device": task.device.name,
        "processes": process_group().size,
        "train_queries": task.clock.train_queries,
        "train_seconds": task.clock.train_seconds,
        "seconds": task.clock.elapsed(),
        "loss": fitted.loss,
        "hides_every_link": task.data.hiding.every_link,
        "trials": fitted.trials,
    }

"""Steps that are replayed as a CUDA graph: on a GPU where there is one, and otherwise as a `RecordedGraph`."""

import numpy as np
import pytest
import torch
from helpers import graph_of
from training.training_helpers import Killed, all_scores, kill_after_checkpoints

import nsrules
from nsrules import Dataset, InputError
from nsrules.backends.choice import walk_class
from nsrules.neural import TableController
from nsrules.settings import Settings
from nsrules.training import cuda_graph
from nsrules.training.batches import Hiding, TrainingQueries
from nsrules.training.device import Device
from nsrules.worked_cases.chains import run_case

pytest.importorskip("triton")
from training.recorded_graph import RecordedGraph

from nsrules.backends.fused_cuda import TritonWalk
from nsrules.backends.static_walk import StaticWalk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WITHOUT_A_GPU = pytest.mark.skipif(DEVICE == "cuda", reason="this breaks a recorded graph on purpose")
# Two facts link a and b, and c has a loop. With the negative there are 16 queries, so an epoch's last batch has one.
FACTS = ["a r b", "a s b", "b r c", "c r c", "a r d", "d s c", "b s d"]
DATA = Dataset.from_splits(
    {"train": [tuple(fact.split()) for fact in FACTS], "test": [("a", "s", "c")], "train_negatives": [("d", "r", "a")]}
)
OPTIONS = {"length": 2, "rank": 2, "batch_size": 5, "measure": False, "threads": 1}


@pytest.fixture
def graphs(monkeypatch):
    """Make `fused` train as on a GPU, and list the graphs that are made."""
    made = []

    class Counted(cuda_graph.CudaGraph if DEVICE == "cuda" else RecordedGraph):
        def __init__(self):
            super().__init__()
            self.replays = 0
            made.append(self)

        def replay(self):
            self.replays += 1
            super().replay()

    def triton_for_fused(backend, device):
        return TritonWalk if backend == "fused" else walk_class(backend, device)

    monkeypatch.setattr(cuda_graph, "CudaGraph", Counted)
    monkeypatch.setattr("nsrules.neural.base.walk_class", triton_for_fused)
    monkeypatch.setattr("nsrules.learners.running.device_for", lambda settings: Device(DEVICE, settings.backend))
    for module in ("nsrules.training.trainer", "nsrules.worked_cases.chains"):
        monkeypatch.setattr(f"{module}.can_replay", lambda backend, _: backend == "fused")
    return made


def learn(backend, **settings):
    return nsrules.learn(DATA, backend=backend, device=DEVICE, **OPTIONS | settings)


def assert_trains_as_sparse_does(**settings):
    replayed, eager = learn("fused", **settings), learn("sparse", **settings)
    losses = [[entry["loss"] or 0 for entry in model.record["history"]] for model in (replayed, eager)]
    np.testing.assert_allclose(*losses, rtol=1e-3)
    np.testing.assert_allclose(all_scores(replayed), all_scores(eager), rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("method, controller", [("drum", "bilstm"), ("neural-lp", "lstm")])
def test_replays_train_as_eager_steps_do(method, controller, graphs, caplog):
    assert_trains_as_sparse_does(method=method, controller=controller, steps=[3, 2])
    assert [graph.replays for graph in graphs] == [4] and "CUDA graph" not in caplog.text


# Rounds 3 to 5 tally the gradients, round 6 replaces the tables, 7 to 12 prune them, and the rate falls from 11 on.
ROUNDS = [3, 0, 0, 3, 0, 0, 2, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0]


def test_signed_drum_is_captured_again_when_its_pruning_begins(graphs, caplog):
    assert_trains_as_sparse_does(method="signed-drum", steps=ROUNDS, keep=1, dropout=0.3, focus=0.2, widest=1)
    assert [graph.replays for graph in graphs] == [2, 2, 3] and "CUDA graph" not in caplog.text


def test_vocabularies_conditions_and_negative_samples_are_replayed(graphs, caplog, monkeypatch):
    vocabulary = np.array([[0, 2], [1, 3], [2, 0], [3, 1]])
    monkeypatch.setattr("nsrules.learners.signed_drum.run.choose_vocabulary", lambda *_: vocabulary)
    assert_trains_as_sparse_does(method="signed-drum", steps=[4] + [0] * 19, conditions=1, rivals=2, batch_size=3)
    assert graphs[0].replays == 3 and "CUDA graph" not in caplog.text


@pytest.mark.parametrize("controller", ["table", "bilstm"])
def test_the_worked_cases_are_replayed(controller, graphs, monkeypatch):
    monkeypatch.setattr("nsrules.worked_cases.hand_gradients._MAX_PROBES", 1)
    options = {"method": "drum", "controller": controller, "epochs": 3, "device": DEVICE}
    replayed, eager = (run_case("acadLine", Settings(backend=backend, **options)) for backend in ("fused", "sparse"))
    assert replayed.loss == pytest.approx(eager.loss, rel=1e-6) and [graph.replays for graph in graphs] == [2]


def test_a_run_with_replays_resumes_from_its_checkpoint(graphs, tmp_path, monkeypatch):
    options = {"method": "drum", "controller": "table", "length": 1, "steps": [2, 3]}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after_checkpoints(patch, 1)
        learn("fused", checkpoint=tmp_path / "run", **options)
    resumed = learn("fused", checkpoint=tmp_path / "run", resume=True, **options)
    np.testing.assert_allclose(all_scores(resumed), all_scores(learn("sparse", **options)), atol=1e-3)
    assert [graph.replays for graph in graphs] == [1, 2]


def test_a_users_controller_trains_eagerly(graphs):
    class Own(TableController):
        pass

    assert learn("fused", method="drum", controller=Own, length=1, steps=[2]).record["loss"] > 0 and not graphs


def test_nan_gradients_are_counted_in_replays(graphs, monkeypatch):
    forward = TableController.forward

    def with_nan_gradient(controller, rows):
        logits = forward(controller, rows)
        if logits.requires_grad:
            logits.register_hook(lambda gradient: gradient * torch.nan)
        return logits

    monkeypatch.setattr(TableController, "forward", with_nan_gradient)
    with pytest.raises(InputError, match="each of the last 10 steps had NaN gradients"):
        learn("fused", method="drum", controller="table", length=1, batch_size=1, steps=[10])
    assert graphs[0].replays == 9


@WITHOUT_A_GPU
@pytest.mark.parametrize("fault, reason", [("reads", "_local_scalar_dense is not permitted"), ("stale", "differs")])
def test_a_step_that_cannot_be_replayed_is_reported_once_and_trains_eagerly(fault, reason, graphs, caplog, monkeypatch):
    upload, uploaded = StaticWalk.upload, {}

    def faulty_upload(walk, make):
        if fault == "reads":
            return tuple(tensor for tensor in upload(walk, make) if tensor.sum().item() < np.inf)
        if (batch := (id(walk.queries), make)) not in uploaded:  # each batch has its own tensors, which a graph holds
            uploaded[batch] = walk, TritonWalk.upload(walk, make)
        return uploaded[batch][1]

    monkeypatch.setattr(StaticWalk, "upload", faulty_upload)
    assert_trains_as_sparse_does(method="drum", controller="table", length=1, steps=[3, 2])
    assert caplog.text.count("cannot run as a CUDA graph") == 1 and reason in caplog.text
    assert "More advice" not in caplog.text


@pytest.mark.parametrize("every_link, mirrors, bound", [(False, [], 1), (False, [1, 2], 3), (True, [], 4)])
def test_no_query_hides_more_facts_than_the_buffers_hold(every_link, mirrors, bound):
    graph = graph_of([(0, 0, 1), (0, 1, 1), (1, 0, 0), (1, 1, 0), (1, 1, 2)], 3, 2)
    hiding = Hiding(every_link, np.array(mirrors, np.int64))
    queries = TrainingQueries(graph, graph.facts)[np.arange(10)].hiding(graph, hiding.mirrors, every_link)
    assert queries.hidden.shape[1] == hiding.max_hidden(graph) == bound

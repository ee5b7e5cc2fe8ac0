"""Two processes under torchrun, on gloo over loopback. This file is also the script that they run."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import nsrules
from nsrules.data import family_trees
from nsrules.distributed import together
from nsrules.evaluation import rank, rank_here
from nsrules.settings import Settings
from nsrules.training.attention import to_attention
from nsrules.training.task import Task
from nsrules.training.trainer import Trainer


def torchrun(*arguments, cwd=None):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command = [*launcher, "--master-addr", "127.0.0.1", "--master-port", str(port), *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}  # loopback
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=240)


def figures(at_once=64):
    """Gradients of batches that divide unevenly or not at all; then ranks, and how many this process found itself."""
    data, found = family_trees(100), {}
    task = Task(data, np.arange(len(data.relations)), data.valid, torch.device("cpu"), "fused")
    for kind in (nsrules.neural.SignedDrum, nsrules.neural.Drum):
        torch.manual_seed(0)
        model = kind(len(data.relations), 2, 3, "table").double()
        trainer = Trainer(task, model, Settings(batch_size=33, controller="table"))
        trainer.at_once, batch = at_once, next(trainer.batches)[1]
        for size in (33, 1):
            model.zero_grad()
            trainer.backward(task.graph, batch[:size])
            found[f"{kind.__name__} {size}"] = torch.cat([p.grad.flatten() for p in model.parameters()]).tolist()

    def counting(*arguments):
        found["ranked here"] = len(arguments[3])
        return rank_here(*arguments)

    queries = nsrules.Queries.from_facts(task.graph, data.valid)
    found["ranks"] = rank(to_attention(model), task.graph, data.known, queries, ranker=counting).reciprocal().tolist()
    return found


def test_gradients_and_ranks_equal_those_of_one_process_on_the_joint_batch(tmp_path):
    alone = figures()
    done = torchrun(__file__, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    queries = alone.pop("ranked here")
    for number in (0, 1):
        shared = json.loads((tmp_path / f"{number}.json").read_text())
        assert shared.pop("ranked here") == queries // 2
        for name, values in alone.items():
            assert np.abs(values).max() > 1e-3
            np.testing.assert_allclose(shared[name], values, rtol=0, atol=1e-12, err_msg=name)


def test_learn_runs_under_torchrun_and_one_process_writes_and_speaks(tmp_path):
    done = torchrun(
        "-m", "nsrules", "learn", "family-trees:100", "--seconds", 3, "--out", "model", "--json", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    record = json.loads(done.stdout)  # one object
    assert record["processes"] == 2
    assert done.stderr.count("Saved the model") == done.stderr.count("Learning signed-drum") == 1
    assert "Warning" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert nsrules.load(tmp_path / "model").evaluate().mrr == pytest.approx(record["test"]["mrr"])


def test_commands_that_cannot_share_are_refused(cli, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert "without torchrun" in cli.refused("inspect", "academic")


if __name__ == "__main__":
    with together() as crew, open(f"{crew.number}.json", "w") as file:  # noqa: PTH123
        json.dump(figures(at_once=5), file)

"""Two processes under torchrun, on gloo over loopback. This file is also the script that they run."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from training.training_helpers import press_ctrl_c, task_of, use_fake_clock

import nsrules
from nsrules import InputError, distributed
from nsrules.cli import main
from nsrules.data import family_trees
from nsrules.evaluation import rank, rank_on_cpu
from nsrules.learners.drum.training import to_attention
from nsrules.settings import Settings
from nsrules.training.batches import batches
from nsrules.training.clock import Clock
from nsrules.training.device import device_for
from nsrules.training.trainer import Trainer


def torchrun(*arguments, cwd=None):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command = [*launcher, "--master-addr", "127.0.0.1", "--master-port", str(port), *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}  # loopback
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def figures(micro_batch_size=64):
    """Gradients of batches that divide unevenly or not at all; then ranks, and how many this process found itself."""
    task, found = task_of(family_trees(100)), {}
    data = task.data
    for kind in (nsrules.neural.SignedDrum, nsrules.neural.Drum):
        torch.manual_seed(0)
        model = kind(len(data.relations), 2, 3, "table").double()
        trainer = Trainer(task, model, batches(data.graph, data.queries, data.hiding, 33, seed=0), 33)
        trainer.micro_batch_size = micro_batch_size
        batch = next(trainer.batches).queries
        for size in (33, 1):
            model.zero_grad()
            trainer.backward(data.graph, batch[:size])
            found[f"{kind.__name__} {size}"] = torch.cat([p.grad.flatten() for p in model.parameters()]).tolist()

    def counting(*arguments):
        found["ranked here"] = len(arguments[3])
        return rank_on_cpu(*arguments)

    queries = nsrules.Queries.from_facts(data.graph, data.valid)
    ranks = rank(to_attention(model), data.graph, data.dataset.known, queries, ranker=counting)
    found["ranks"] = ranks.reciprocal().tolist()
    return found


def device_with_mocked_gpus(gpus, **settings):
    """Return the GPUs that this process takes for these settings, or the refusal."""
    with (
        mock.patch("torch.cuda.device_count", return_value=gpus),
        mock.patch("torch.cuda.set_device") as set_device,
        mock.patch("torch.distributed.new_group", return_value=None),
        mock.patch("nsrules.backends.choice.choose_device", lambda name: torch.device(name.replace("auto", "cpu"))),
    ):
        try:
            device_for(Settings(**settings))
        except InputError as error:
            return str(error)
    return [call.args[0] for call in set_device.call_args_list]


def stops_for_ctrl_c_in_the_second_process(group):
    clock = Clock()
    with clock.listening_for_ctrl_c():
        if group.number == 1:
            press_ctrl_c()
        return clock.heard_ctrl_c() and not clock.allows() and clock.cut_short


def work_in_one_process():
    """Run `nsrules learn`, and take the other figures in its process group, for starting one is slow."""
    together = distributed.together

    @contextmanager
    def together_with_figures():
        with together() as group:
            use_fake_clock(pytest.MonkeyPatch(), 0.01 if group.leads else 0.003)  # only the leader's may count
            yield group
            nsrules.util.progress.log.disabled = True
            found = {
                "figures": figures(micro_batch_size=5),
                "auto": device_with_mocked_gpus(2),
                "two gpus": device_with_mocked_gpus(2, device="cuda"),
                "one gpu": device_with_mocked_gpus(1, device="cuda"),
                "miner": device_with_mocked_gpus(2, method="anyburl"),
                "stops": stops_for_ctrl_c_in_the_second_process(group),
            }
            Path(f"../{group.number}.json").write_text(json.dumps(found))

    distributed.together = together_with_figures
    return main(
        [
            "learn",
            "family-trees:100",
            "--seconds",
            "2",
            "--length",
            "2",
            "--fitted-facts",
            "10",
            "--out",
            "model",
            "--json",
        ]
    )


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """The finished command, its working folder, and what each process found."""
    parent = tmp_path_factory.mktemp("torchrun")
    (parent / "work").mkdir()
    done = torchrun(__file__, cwd=parent / "work")
    assert done.returncode == 0, done.stderr
    return done, parent / "work", [json.loads((parent / f"{number}.json").read_text()) for number in (0, 1)]


def test_gradients_and_ranks_equal_those_of_one_process_on_the_joint_batch(two_processes):
    _, _, findings = two_processes
    alone = figures()
    queries = alone.pop("ranked here")
    for found in findings:
        assert found["figures"]["ranked here"] == queries // 2
        for name, values in alone.items():
            assert np.abs(values).max() > 1e-3
            np.testing.assert_allclose(found["figures"][name], values, rtol=0, atol=1e-12, err_msg=name)


def test_learn_runs_under_torchrun_and_one_process_writes_and_speaks(two_processes):
    done, folder, _ = two_processes
    record = json.loads(done.stdout)  # one object
    assert record["processes"] == 2 and 1 < record["seconds"] < 2.2
    assert done.stderr.count("Saved the model") == done.stderr.count("Searching for rules") == 1
    assert "Warning" not in done.stderr
    assert [path.name for path in folder.iterdir()] == ["model"]
    assert nsrules.load(folder / "model").evaluate().mrr == pytest.approx(record["test"]["mrr"])


def test_a_process_takes_a_gpu_only_for_cuda_and_only_if_each_can_have_one(two_processes):
    _, _, findings = two_processes
    for number, found in enumerate(findings):
        assert (found["auto"], found["two gpus"]) == ([], [number])
        assert "started 2 processes on a machine with 1 GPU. Lower --nproc-per-node" in found["one gpu"]


def test_all_processes_stop_for_a_ctrl_c_in_one_and_all_refuse_the_miner(two_processes):
    _, _, findings = two_processes
    for found in findings:
        assert found["stops"] and "anyburl runs in one process" in found["miner"]


def test_commands_that_cannot_share_are_refused(cli, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert "without torchrun" in cli.refused("inspect", "academic")


if __name__ == "__main__":
    sys.exit(work_in_one_process())

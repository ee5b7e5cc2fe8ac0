"""The scripts print the figures of docs/research/worked-cases.md."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
from helpers import NEEDS_CUDA, NEEDS_KERNELS

from nsrules import reference
from nsrules.backends.choice import choose_backend

SCRIPTS = Path(__file__).parents[2] / "scripts"
GOLD = "grandAdvisor(X, Y) ← advises(X, A) ∧ advises(A, Y)"


@pytest.fixture
def script(capsys, monkeypatch):
    """Run a script in this process, which has already imported torch. Return its output, or its refusal."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(name, *arguments, status=0):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        out, remarks = capsys.readouterr()
        assert stopped.value.code == status, remarks
        if status:
            assert out == "" and remarks.count("\n") == 1
            return remarks
        return json.loads(out) if "--json" in arguments else out

    return run


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def test_the_drum_script_as_typed(script, device):
    backend = choose_backend("auto", torch.device(device)) if device == "cuda" else "sparse"
    lines = lines_of(script("train_drum.py", "--rank", "2", "--device", device))
    assert {
        f"acadLine: drum at rank 2, on {device} ({backend})",
        "3000 0.0024",
        "Final loss 0.0024 (the rank-1 floor is 4 ln 4 = 5.5452)",
        "0.999 acadLine(X, Y) ← advises(X, A) ∧ advises(A, Y)",
        "0.999 acadLine(X, Y) ← advises(A, X) ∧ advises(Y, A)",
        "bob erin erin 1.00 erin",
        "Exact answer sets: 4 of 4 by the scores, 4 of 4 by the replay. Mean score of the expected answers: 0.9994",
    } <= set(lines)
    assert lines[-2:] == ["acadLine(alice, dave) yes", "acadLine(dave, alice) yes"]
    (differences,) = (line.split() for line in lines if line.startswith("finite differences"))
    assert 0 < float(differences[2]) < 1e-8 and differences[3] == "44"


def test_at_rank_one_the_replay_and_the_transfer_show_the_spurious_bodies(script):
    case = script("train_drum.py", "--rank", "1", "--epochs", "120", "--json")
    assert [entry["epoch"] for entry in case["trace"]] == [1, 10, 100, 120]
    assert case["trace"][2]["loss"] == pytest.approx(5.6128, abs=2e-4)
    assert (len(case["rules"]), case["exact_answers"], case["exact_replays"]) == (4, 0, 0)
    assert case["answers"][1]["replayed"] == ["bob", "erin"]
    assert [fact["true"] for fact in case["transfer"]] == [True, False, True, False, False]


@pytest.mark.parametrize("controller, epochs", [("table", "400"), ("lstm", "60")])
def test_the_neural_lp_script(script, controller, epochs, monkeypatch):
    monkeypatch.setattr("nsrules.worked_cases.hand_gradients._MAX_PROBES", 3)
    case = script("train_neural_lp.py", "--controller", controller, "--epochs", epochs, "--json")
    assert case["loss"] < 0.1 and case["rules"][0]["rule"] == GOLD
    assert case["gradients"]["finite_differences"] < 1e-8 and case["gradients"]["autograd"] < 1e-12
    assert case["exact_replays"] == 2 and case["transfer"] == [{"head": "alice", "tail": "dave", "true": True}]


def test_a_wrong_hand_derived_gradient_shows_in_both_errors(script, monkeypatch):
    right = reference.steps.hop_backward
    monkeypatch.setattr(reference.steps, "hop_backward", lambda *given: [1.01 * part for part in right(*given)])
    errors = script("train_drum.py", "--epochs", "1", "--json")["gradients"]
    assert errors["finite_differences"] > 1e-3 and errors["autograd"] > 1e-3


def test_gradients_that_are_all_zero_do_not_pass_for_checked(script):
    printed = script("train_drum.py", "--length", "1", "--epochs", "1")
    assert "nothing to check" in printed and "finite differences" not in printed


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_the_drum_script_without_a_gpu(script):
    assert "no CUDA device" in script("train_drum.py", "--rank", "2", "--device", "cuda", status=2)


def test_a_package_that_is_not_installed_is_named(script, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    config = SCRIPTS.parent / "configs" / "academic-drum.yaml"
    assert "needs PyYAML" in script("train_drum.py", "--config", str(config), status=2)


@NEEDS_KERNELS
def test_the_miners_script(script):
    lines = lines_of(script("train_anyburl.py"))
    assert lines[0] == "14 mined rules; confidence = support / (groundings + 1)" and lines[2] == f"0.667 2/2 {GOLD}"
    assert lines[15:17] == ["0.111 1/8 advises(X, Y) ← affiliated(X, A) ∧ affiliated(Y, A)", ""]
    assert lines[19:25] == [
        "advises(bob, dave) 3, 3 3, 3",
        "authored(bob, p1) 1, 1 1, 1",
        "affiliated(erin, cmu) 1, 2 1, 2",
        "MRR 0.6944 0.6944",
        "MRR with expected ties 0.3860 0.3860",
        "MRR with pessimistic ties 0.3034 0.3034",
    ]
    assert lines[-2:] == ["candidate rules max noisy-or", f"advises(bob, bob) 2 {1 / 3:.4f} {11 / 27:.4f}"]


@NEEDS_KERNELS
def test_the_rnnlogic_script(script):
    title, _, *rounds = lines_of(script("train_rnnlogic.py"))
    assert title.startswith("EM over 110 chains, each with the mass 0.009091")
    assert rounds == [
        f"1 0.504545 1 1.5300 -0.4700 1.00 {GOLD}",
        f"2 0.752273 1 1.9316 -0.5394 1.00 {GOLD}",
        f"3 0.876136 1 1.9715 -0.6087 1.00 {GOLD}",
    ]

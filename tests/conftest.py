import gc
import json
import os
import signal
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import HAS_KERNELS

import nsrules
from nsrules.cli import main
from nsrules.data import family_trees

# tests/gradients runs with torch, NumPy and pytest alone, so nothing here may insist on another package.
if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
    settings.load_profile("seeded")
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # tests press Ctrl-C, which a background job would ignore
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, whose idle BLAS threads would spin on each other's cores
os.environ["OMP_WAIT_POLICY"] = "passive"  # the same for torch's threads
gc.set_threshold(50_000)  # at Python's default, searching for cycles takes a tenth of the time to compile
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["NSRULES_MIRROR"] = "http://127.0.0.1:1"  # no test reaches for the real downloads

NEURAL = ["signed-drum", "drum", "neural-lp"]
METHODS = ["plain-rules", *NEURAL, "anyburl", "rnnlogic"]
QUICK = {
    "plain-rules": {"rank": 8, "epochs": 2, "rules": 8, "fitted_facts": 60},
    "signed-drum": {"rank": 8},
    "rnnlogic": {"effort": 0.02, "epochs": 1, "rules": 30, "decay": 2},
    "anyburl": {"epochs": 8},
}


def pytest_addoption(parser, pluginmanager):
    """Without xdist, accept its options from pyproject.toml, and run in one process."""
    if not pluginmanager.has_plugin("xdist"):
        for option in ("--numprocesses", "--maxprocesses", "--dist"):
            parser.addoption(option, help="ignored, since pytest-xdist is not installed")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    """Give one worker all tests of the shared models, so that each is learned once. Other tests go file by file."""
    for item in items:
        group = "learned" if "learned" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=HAS_KERNELS)
def no_precompiler():
    """Other workers have the other cores, so a second process would only compile the same kernels again."""
    with mock.patch("nsrules.learners.precompile.thread_count", return_value=1):
        yield


@pytest.fixture(scope="session", autouse=HAS_KERNELS)
def small_generator_batches():
    """Family trees have few rules, so RNNLogic's generator learns them from batches of a sixth of the usual size."""
    with mock.patch("nsrules.learners.rnnlogic.generators._BATCH_SIZE", 64):
        yield


@pytest.fixture(scope="session", autouse=True)
def listing_on_tiny_graphs():
    """On graphs as small as the tests', `sparse` would never list edges. Let it begin as it does on a real one."""
    with mock.patch("nsrules.backends.sparse.MIN_SECONDS_SAVED", 0.0):
        yield


@pytest.fixture(scope="session")
def trees():
    return family_trees(300, seed=1)


@pytest.fixture(scope="session")
def learned(trees):
    """Each method's model of the family trees, learned once."""
    models = {}

    def get(method):
        if method not in models:
            options = {"length": 2, "epochs": 4, "device": "cpu", **QUICK.get(method, {})}
            models[method] = nsrules.learn(trees, method=method, **options)
        return models[method]

    return get


@pytest.fixture(scope="session", params=METHODS)
def model(request, learned):
    return learned(request.param)


@pytest.fixture
def folder(learned, tmp_path):
    learned("signed-drum").save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(scope="session")
def public_data():
    if "NSRULES_DATA" not in os.environ:
        pytest.skip("NSRULES_DATA does not name a folder of the public data sets")
    return Path(os.environ["NSRULES_DATA"])


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def _run(self, arguments, status):
        self.capsys.readouterr()
        found = main([str(argument) for argument in arguments])
        out, self.remarks = self.capsys.readouterr()
        assert found == status, self.remarks
        return out

    def __call__(self, *arguments):
        return self._run(arguments, 0)

    def json(self, *arguments):
        return [json.loads(line) for line in self(*arguments, "--json").split("\n") if line]

    def refused(self, *arguments):
        """The one message."""
        assert self._run(arguments, 2) == ""
        assert self.remarks.count("nsrules: ") == 1
        return self.remarks.splitlines()[-1]


@pytest.fixture
def cli(capsys):
    return Command(capsys)

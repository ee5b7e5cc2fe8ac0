"""A command on a saved model imports no more than it needs, since imports are most of its time."""

import subprocess
import sys

import numba
from plain_helpers import model_of, random_document, random_facts

from nsrules.kernels.runtime.dispatching import _QUICK_CACHE_RELEASE

SCRIPT = """
import sys
from nsrules.cli import main

for command in ("rules", "predict --head a --relation p"):
    name, *options = command.split()
    assert main([name, sys.argv[1], *options]) == 0
    print(name, *sorted({"numba", "scipy.linalg", "torch"} & set(sys.modules)), file=sys.stderr)
"""


def test_rules_need_no_numba_and_cached_kernels_no_compiler(tmp_path):
    facts = random_facts(0)
    model = model_of(random_document(0, facts), facts)
    model.predict("a", "p")  # puts its kernels in the cache
    folder = model.save(tmp_path / "model")
    run = subprocess.run([sys.executable, "-c", SCRIPT, folder], capture_output=True, text=True, check=True)
    has_quick_cache = numba.__version__.startswith(_QUICK_CACHE_RELEASE)  # Numba's own cache imports SciPy
    assert run.stderr.splitlines() == ["rules", "predict numba" if has_quick_cache else "predict numba scipy.linalg"]

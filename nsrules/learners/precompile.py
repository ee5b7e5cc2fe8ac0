"""Compiling the kernels of plain rules on a second core, while the first compiles those of the search.

Numba compiles on one thread, and each set of kernels takes about 20 seconds. So a second process walks a rule on a
tiny graph, which leaves the kernels in the cache on disk. If it fails, the main process compiles them on first use.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numba.core import event

from nsrules.data import family_trees
from nsrules.graph.queries import Queries
from nsrules.kernels.bodies.backtrace import draw_paths
from nsrules.kernels.bodies.masses import Targets
from nsrules.learners.plain_rules import rules as plain
from nsrules.learners.plain_rules.baseline import masses_at_answers
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.rules import clauses
from nsrules.util.parallel import thread_count
from nsrules.util.process_group import process_group


class Precompiler(event.Listener):
    """Starts the second process when Numba first has to compile, which shows that the cache is cold."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, started: event.Event) -> None:
        has_cache = started.data["dispatcher"].stats.cache_path is not None
        if self.process is not None or not has_cache or thread_count() == 1 or process_group().size > 1:
            return
        # With -P, a file in the user's folder cannot take the place of a module.
        command = [sys.executable, "-P", "-m", __name__]
        silent = subprocess.DEVNULL
        with suppress(OSError):
            self.process = subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent)

    def on_end(self, ended: event.Event) -> None:
        """Do nothing."""

    def wait(self) -> None:
        """Return when the second process, if there is one, has ended."""
        if self.process is not None:
            self.process.wait()


@contextmanager
def precompiling() -> Iterator[Precompiler]:
    """Precompile if anything is compiled within this block. The second process does not outlive it."""
    precompiler = Precompiler()
    try:
        with event.install_listener("numba:compile", precompiler):
            yield precompiler
    finally:
        if precompiler.process is not None:
            precompiler.process.kill()
        precompiler.wait()


def precompile() -> None:
    """Call the kernels that walk rule bodies, in the order in which the first process will need them."""
    graph = family_trees(40).graph
    relation = int(graph.facts[0, 1])
    rule = plain.Rule((graph.stay, graph.stay), 1.0)
    query = Queries.ask(*graph.facts[0])
    masses_at_answers(graph, query, [rule.premise], None)
    clauses.count(graph, clauses.to_rows([clauses.Clause(relation, (relation,))]))
    draw_paths(graph, query, Targets(np.arange(2), query.answers), rule.premise, None, 1, np.random.default_rng(0))

    predictor = PlainRules.counted({relation: plain.RelationRules((plain.Family(1.0, (rule,)),))}, None, graph)
    predictor.ranks(graph, graph, query)
    list(predictor.score(graph, query))


if __name__ == "__main__":
    precompile()

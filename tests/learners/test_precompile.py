"""The second process that compiles the fit's kernels. No other test starts it."""

from unittest import mock

import numba

from nsrules.learners import precompile as precompiler


def test_the_first_compilation_starts_one_process_which_does_not_outlive_the_block(monkeypatch):
    monkeypatch.setattr(precompiler, "thread_count", lambda: 2)
    monkeypatch.setattr(precompiler, "subprocess", mock.Mock())
    start = precompiler.subprocess.Popen
    with precompiler.precompiling() as listener:
        numba.njit(lambda: 1)()  # nothing of this is kept on disk, so a second process would be of no use
        start.assert_not_called()
        kept = mock.Mock(data={"dispatcher": mock.Mock(stats=mock.Mock(cache_path="kernels"))})
        listener.on_start(kept)
        listener.on_start(kept)
        start.assert_called_once()
    start.return_value.kill.assert_called_once()


def test_precompiling_gets_as_far_as_its_last_kernel():
    """The second process is silent, so that a fault in it would show only as a slower first run."""
    with mock.patch.object(precompiler.PlainRules, "score") as score:
        precompiler.precompile()
    score.assert_called_once()

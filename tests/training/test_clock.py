"""Deadlines, pauses and Ctrl-C."""

from types import SimpleNamespace

import pytest
from training.training_helpers import press_ctrl_c

from nsrules.training.clock import Clock


def test_the_clock_allows_only_what_ends_in_time_and_leaves_out_pauses(monkeypatch):
    time = SimpleNamespace(seconds=50.0)
    monkeypatch.setattr("nsrules.training.clock.now", lambda: time.seconds)
    clock = Clock()
    time.seconds += 3
    with clock.paused():
        time.seconds += 100
    assert clock.elapsed() == 3
    assert clock.allows(deadline=5, seconds=1) and not clock.allows(deadline=5, seconds=2)

    clock.count_training(queries=7, seconds=2.0)
    resumed = Clock()
    resumed.restore(clock.state())
    assert (resumed.elapsed(), resumed.train_queries, resumed.train_seconds) == (3, 7, 2)


def test_training_is_cut_short_only_once_ctrl_c_has_prevented_a_step_and_a_second_ctrl_c_aborts():
    clock = Clock()
    with clock.listening_for_ctrl_c():
        press_ctrl_c()
        assert not clock.allows(deadline=0)  # its time was up anyway
        assert clock.stop_requested and not clock.cut_short
        assert not clock.allows()
        assert clock.cut_short
        with pytest.raises(KeyboardInterrupt):
            press_ctrl_c()

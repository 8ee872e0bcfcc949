"""Timed work has its device to itself."""

import concurrent.futures
import contextlib
import os
from pathlib import Path

import pytest

from kernelgate.timing import device_lock
from kernelgate.timing.device_lock import DeviceLock
from tests.support.snippets import RIGHT, assert_passed


class WouldWait(Exception):
    pass


def refuse():
    raise WouldWait


@pytest.fixture
def turn(tmp_path):
    with contextlib.ExitStack() as cleanup:

        def turn(device="cpu", while_waiting=refuse, folder=tmp_path):
            return cleanup.enter_context(contextlib.closing(DeviceLock(folder, device, while_waiting)))

        yield turn


def test_checks_run_side_by_side_and_timing_waits_for_them(turn):
    turn().give_way()
    turn().give_way()
    with pytest.raises(WouldWait), turn().alone():
        pass


def test_nothing_starts_on_a_device_that_is_being_timed(turn):
    with turn().alone():
        with pytest.raises(WouldWait):
            turn().give_way()
        with pytest.raises(WouldWait), turn().alone():
            pass
        turn("another-gpu").give_way()
    turn().give_way()


def test_a_check_steps_out_between_cases_for_a_waiting_timer(turn):
    checker = turn()
    checker.give_way()

    def next_case():
        with pytest.raises(WouldWait):
            checker.give_way()

    timer = turn(while_waiting=next_case)
    with timer.alone():
        assert timer.trouble is None


def test_checks_go_on_while_a_timer_waits_for_one_in_a_long_call(turn):
    long_call, other, went_on = turn(), turn(), []
    long_call.give_way()

    def meanwhile():
        with contextlib.suppress(WouldWait):
            other.give_way()
            went_on.append(True)
            other.close()
            long_call.close()

    timer = turn(while_waiting=meanwhile)
    with timer.alone():
        assert went_on and timer.trouble is None


def test_a_frozen_holder_or_an_unusable_folder_is_reported_and_stops_nothing(turn, monkeypatch, tmp_path):
    monkeypatch.setattr(device_lock, "LONGEST_WAIT_S", 0.05)
    turn().give_way()
    for timer, why in ((turn(while_waiting=list), "kept it"), (turn(folder=tmp_path / "absent"), "LOCK_DIR")):
        with timer.alone():
            assert why in timer.trouble


def test_a_verdict_waits_for_anothers_timing(turn, verify):
    verify(RIGHT)
    waited = concurrent.futures.Future()

    def watch(progress):
        if progress.stage == "waiting for the device" and not waited.done():
            waited.set_result(True)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        with turn(folder=Path(os.environ["KERNELGATE_LOCK_DIR"]), while_waiting=list).alone():
            verdict = pool.submit(verify, RIGHT, progress=watch)
            assert waited.result(60) and not verdict.done()
        assert_passed(verdict.result())


def test_a_timer_need_not_wait_for_a_judge_that_has_stepped_out(tmp_path):
    def never():
        raise AssertionError("it had to wait")

    builder, timer = (DeviceLock(tmp_path, "card", never) for _ in range(2))
    builder.give_way()
    with builder.stepped_out(), timer.alone():
        pass
    with pytest.raises(AssertionError, match="had to wait"), timer.alone():
        pass

import pytest

from earwitness.service.calls import load
from earwitness.service.calls.load import Capacity, Meter, Shares, TimedPool, TimedSelector


def after(*readings, max_load=0.8, call_cost=Shares(0.002)):  # noqa: B008
    capacity = Capacity(max_load, call_cost, core_count=2)
    for busy, paces in readings:
        capacity.take(busy, paces)
    return capacity


def room(capacity, open_count=0):
    """How many calls of a burst get in."""
    return next(count for count in range(5000) if not capacity.has_room(open_count + count, count))


def test_a_burst_is_held_to_what_the_rehearsal_says_fits_on_the_loop_and_in_the_pool():
    assert room(after()) == pytest.approx(400, abs=1)
    with_embedding = Shares(0.002, 0.009)
    assert room(after(call_cost=with_embedding)) == pytest.approx(80, abs=1)
    working = after(*[(Shares(0.2, 0.5), [1] * 100)] * 3, call_cost=with_embedding)
    assert room(working, 100) == pytest.approx(20, abs=1)


def test_a_busy_daemon_goes_by_what_calls_really_cost():
    assert room(after(*[(Shares(0.6), [1] * 60)] * 3), 60) == pytest.approx(20, abs=1)
    assert room(after(*[(Shares(0.85), [1] * 60)] * 3), 60) == 0
    assert room(after(*[(Shares(0.6), [1] * 600)] * 3), 600) == pytest.approx(200, abs=1)


def test_the_fixed_cost_of_one_call_and_one_hiccup_refuse_nobody():
    assert room(after(*[(Shares(0.02), [1])] * 3), 1) > 350
    calm = (Shares(0.04), [1] * 10)
    assert room(after(calm, calm, (Shares(1), [0.1] * 10)), 10) > 350


def test_a_fast_file_that_takes_all_the_time_locks_nobody_out():
    capacity = after(*[(Shares(1, 1), [490] + [1] * 10)] * 3)
    assert room(capacity, 11) == pytest.approx(389, abs=1)
    assert capacity.surplus(11) == 0


def test_only_a_loop_that_stays_swamped_has_a_surplus():
    swamped = (Shares(1), [0.5] * 200)
    assert [after(*[swamped] * count).surplus(200) for count in (1, 2)] == [0, 120]
    unchecked = after(*[swamped] * 3, max_load=1)
    assert (unchecked.surplus(200), unchecked.has_room(200, 0)) == (0, True)
    assert room(after(*[(Shares(1), [])] * 3)) == load.ALWAYS_ADMITTED


def test_the_meter_tells_work_from_waiting(monkeypatch):
    now_s, selector = 0, TimedSelector()

    def spend(seconds):
        nonlocal now_s
        now_s += seconds

    monkeypatch.setattr(load, "perf_counter", lambda: now_s)
    monkeypatch.setattr(TimedSelector.__base__, "select", lambda _, timeout: spend(timeout) or [])
    with TimedPool(2) as pool:
        meter = Meter(selector, pool)
        selector.select(6)
        pool.submit(spend, 4).result()
        assert meter.read() == Shares(0.4, 0.2)

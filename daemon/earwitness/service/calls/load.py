"""How busy the daemon is, and whether one more call would fit.

Load is the share of the time that the loop, or the embedding's pool, spends at work. It is taken from the clock, so a
machine that is busy with other things has less room. Audio that comes faster than life can wait, and is counted as if
it came live.
"""

import selectors
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median_low
from time import perf_counter
from typing import Any

ALWAYS_ADMITTED = 4
"""So few calls say nothing about what a call costs."""
YOUNG_S = 5.0
"""While a call is this young the embedding hears all of it, and it can still be refused."""

_FASTEST_LIVE_PACE = 1.5
_TELLING_SHARE = 0.5  # Far below this, the load is mostly the fixed cost of waking up.
_SWAMPED_SHARE = 0.95
_READINGS = 3  # Their median ignores one hiccup.


class TimedSelector(selectors.DefaultSelector):
    """An asyncio loop is at work whenever it is not waiting here."""

    waited_s = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            return super().select(0)
        began = perf_counter()
        ready = super().select(timeout)
        self.waited_s += perf_counter() - began
        return ready


class TimedPool(ThreadPoolExecutor):
    def __init__(self, thread_count: int) -> None:
        super().__init__(thread_count, "embedding")
        self.thread_count = thread_count
        self.worked_s = 0.0
        self._adding = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keys: Any) -> "Future[Any]":
        return super().submit(self._time, function, *arguments, **keys)

    def _time(self, function: Callable[..., Any], /, *arguments: Any, **keys: Any) -> Any:
        began = perf_counter()
        try:
            return function(*arguments, **keys)
        finally:
            with self._adding:
                self.worked_s += perf_counter() - began


@dataclass(frozen=True)
class Shares:
    """Of the loop's time, and of the whole pool's."""

    loop: float = 0
    pool: float = 0


class Meter:
    def __init__(self, selector: TimedSelector, pool: TimedPool) -> None:
        self._selector, self._pool = selector, pool
        self._last = self._clocks()

    def _clocks(self) -> tuple[float, float, float]:
        now = perf_counter()
        return now, now - self._selector.waited_s, self._pool.worked_s / self._pool.thread_count

    def read(self) -> Shares:
        """Since the last reading."""
        last, self._last = self._last, self._clocks()
        elapsed_s, loop_s, pool_s = (now - before for now, before in zip(self._last, last, strict=True))
        return Shares(min(loop_s / elapsed_s, 1), min(pool_s / elapsed_s, 1))


def live_pace(pace: float) -> float:
    """A pace is seconds of audio a second."""
    return pace if pace <= _FASTEST_LIVE_PACE else 1


@dataclass(frozen=True)
class _Reading:
    busy: Shares
    pace: float = 0  # Of all streams together.
    live_pace: float = 0

    @property
    def live(self) -> Shares:
        """What the load would have been if no audio had come faster than life."""
        part = self.live_pace / self.pace if self.pace else 1
        return Shares(self.busy.loop * part, self.busy.pool * part)


class Capacity:
    """`call_cost` is the load of one young call. It stands in for the calls that do not show in the readings yet."""

    def __init__(self, max_load: float, call_cost: Shares, core_count: int) -> None:
        self._max_load, self._call_cost, self._core_count = max_load, call_cost, core_count
        self._readings = deque([_Reading(Shares())] * _READINGS, _READINGS)

    @property
    def busy(self) -> Shares:
        return self._readings[-1].busy

    def take(self, busy: Shares, paces: list[float]) -> None:
        """A reading, and each stream's pace during it."""
        self._readings.append(_Reading(busy, sum(paces), sum(map(live_pace, paces))))

    def forecast(self, demand: float, young_count: int) -> float:
        """The load with `demand` calls' worth of live audio, that many of them young."""
        loop = median_low(self._loop_forecast(reading, demand) for reading in self._readings)
        pool = median_low(reading.live.pool for reading in self._readings) + young_count * self._call_cost.pool
        return max(loop, pool + loop / self._core_count)  # The pool has a thread for each core, the loop's too.

    def has_room(self, demand: float, young_count: int) -> bool:
        """For one more."""
        is_unchecked = self._max_load == 1 or round(demand) < ALWAYS_ADMITTED
        return is_unchecked or self.forecast(demand + 1, young_count + 1) <= self._max_load

    def surplus(self, call_count: int) -> int:
        """How many of the calls that are sending audio are too many, if a burst has swamped the loop after all."""
        _, before, last = self._readings
        if self._max_load == 1 or min(before.live.loop, last.live.loop) < _SWAMPED_SHARE:
            return 0
        return max(call_count - max(int(last.live_pace * self._max_load / last.live.loop), ALWAYS_ADMITTED), 0)

    def _loop_forecast(self, reading: _Reading, demand: float) -> float:
        cost = self._call_cost.loop
        if reading.pace:
            trust = min(reading.busy.loop / _TELLING_SHARE, 1) ** 2
            cost += trust * (reading.busy.loop / reading.pace - cost)
        return reading.live.loop + cost * (demand - reading.live_pace)

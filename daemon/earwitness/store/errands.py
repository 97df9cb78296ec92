"""Work with the database that the audio thread hands off, and how long it may wait for it."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from earwitness.errors import EarwitnessError

_MOST_ERRANDS = 1024
LONGEST_WAIT_S = 0.1
_WAITING_SHARE = 0.1

log = logging.getLogger(__name__)

T = TypeVar("T")


class Errands:
    """A bounded queue, in which the same errand stands only once."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "store")
        self._lock = threading.Lock()
        self._open: dict[Hashable, Future[Any]] = {}

    def __len__(self) -> int:
        return len(self._open)

    def submit(self, action: Callable[..., T], *arguments: Hashable) -> Future[T | None]:
        """The result is None if it failed, or the queue was full."""
        key = (action, arguments)
        with self._lock:
            if key not in self._open and len(self._open) < _MOST_ERRANDS:
                self._open[key] = self._pool.submit(self._run, action, arguments)
            if key in self._open:
                return self._open[key]
        refused: Future[T | None] = Future()
        refused.set_result(None)
        return refused

    def _run(self, action: Callable[..., Any], arguments: tuple[Hashable, ...]) -> Any:
        try:
            return action(*arguments)
        except EarwitnessError as error:
            log.debug("%s", error)  # The next poll reports a store that is down, once.
        except Exception:
            log.exception("the store could not be read")
        finally:
            with self._lock:
                del self._open[action, arguments]
        return None

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Patience:
    """One thread's waiting: a tenth of a second at a time, and a tenth of all time, at most."""

    def __init__(self) -> None:
        self._left_s, self._counted_at = LONGEST_WAIT_S, time.monotonic()

    def wait(self, errand: Future[Any]) -> None:
        began_at = time.monotonic()
        self._left_s = min(self._left_s + (began_at - self._counted_at) * _WAITING_SHARE, LONGEST_WAIT_S)
        if self._left_s > 0:
            wait([errand], self._left_s)
        self._counted_at = time.monotonic()
        self._left_s -= self._counted_at - began_at

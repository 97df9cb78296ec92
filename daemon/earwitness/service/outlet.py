"""Running a sink. It subscribes as any other program would, so the audio's loop does nothing for it."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import zmq
import zmq.asyncio

from earwitness.config import SinkSettings
from earwitness.pipeline.events import Event, Heartbeat
from earwitness.registry import load_plugin
from earwitness.service.sink import Sink
from earwitness.service.sockets.publisher import Publisher, waiting_events

PATIENCE_S = 10.0
"""For a sink to connect, or to take one batch."""
FAREWELL_S = 2.0
"""For the last events to leave when the daemon stops."""

_BATCH_EVENTS, _BATCH_S = 256, 1.0  # Or a slow sink would never finish a full batch, and get it again and again.
_GATHER_S = 0.02  # Waking this thread for each event would cost the audio's thread more than the event does.
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 5.0

log = logging.getLogger(__name__)


def make_sink(settings: SinkSettings) -> Sink[Any]:
    sink: Sink[Any] = load_plugin("sink", settings.type)(settings)
    return sink


def describe_failure(error: BaseException) -> str:
    return str(error) or ("no answer in time" if isinstance(error, TimeoutError) else type(error).__name__)


class Outlet:
    """Delivery is in order and at least once, except for what overflows the backlog or grows too old in it."""

    def __init__(self, sink: Sink[Any], publisher: Publisher) -> None:
        self._sink, self._settings = sink, sink.settings
        self.type: str = sink.settings.type
        self.is_connected = False
        self.sent_count = self.dropped_count = 0
        self._backlog: deque[Event] = deque()
        self._complaint: str | None = None
        self._batch_began_at = math.inf
        self._subscriber = publisher.subscriber({*sink.settings.events, *sink.observed_types, Heartbeat.type})
        self._loop = asyncio.new_event_loop()
        self._has_news, self._is_stopping = asyncio.Event(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name=f"sink {self.type}", daemon=True)
        self._thread.start()

    def describe(self) -> dict[str, Any]:
        counts = {"sent": self.sent_count, "dropped": self.dropped_count, "queued": len(self._backlog)}
        is_stuck = time.monotonic() - self._batch_began_at > PATIENCE_S  # No timeout ends a call that blocks.
        return {"type": self.type, "connected": self.is_connected and not is_stuck, **counts}

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._begin_to_stop)
        self._thread.join(2 * FAREWELL_S)  # One that is stuck in its plugin is left behind.

    def _begin_to_stop(self) -> None:
        self._take_waiting()  # First, since delivery ends as soon as it finds the backlog empty.
        self._is_stopping.set()

    def _run(self) -> None:
        self._loop.run_until_complete(self._live())
        self._loop.close()

    async def _live(self) -> None:
        collecting, delivering = asyncio.create_task(self._collect()), asyncio.create_task(self._keep_delivering())
        await self._is_stopping.wait()
        collecting.cancel()
        await asyncio.wait([delivering], timeout=FAREWELL_S)
        delivering.cancel()
        await asyncio.wait([collecting, delivering])
        self._subscriber.close()

    async def _collect(self) -> None:
        waker = zmq.asyncio.Socket.from_socket(self._subscriber)
        while True:
            await waker.poll()
            self._take_waiting()
            await asyncio.sleep(_GATHER_S)

    def _take_waiting(self) -> None:
        for event in waiting_events(self._subscriber):
            if event.type in self._sink.observed_types:
                try:
                    self._sink.observe(event)
                except Exception:
                    log.exception("the %s sink failed on a %s event", self.type, event.type)
            if event.type in self._settings.events:
                self._backlog.append(event)
        self._drop_surplus()
        self._has_news.set()

    def _drop_surplus(self) -> None:
        backlog, oldest_time = self._backlog, time.time() - self._settings.drop_after
        while backlog and (len(backlog) > self._settings.backlog or backlog[0].time < oldest_time):
            backlog.popleft()
            self.dropped_count += 1

    async def _keep_delivering(self) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                async with asyncio.timeout(PATIENCE_S):
                    await self._sink.connect()
                while True:
                    await self._deliver_batch()
                    self._note_success()
                    retry_s = _FIRST_RETRY_S
                    if not self._backlog:
                        if self._is_stopping.is_set():
                            return
                        await self._has_news.wait()
            except Exception as error:
                self._note_failure(error)
            finally:
                self.is_connected = False
                with suppress(Exception):
                    await asyncio.wait_for(self._sink.close(), FAREWELL_S / 2)
            await asyncio.sleep(retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    async def _deliver_batch(self) -> None:
        self._has_news.clear()
        self._drop_surplus()
        batch: list[Event] = []
        taken_count, self._batch_began_at = 0, time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE_S):
                while (
                    self._backlog and len(batch) < _BATCH_EVENTS and time.monotonic() < self._batch_began_at + _BATCH_S
                ):
                    batch.append(self._backlog.popleft())
                    taken_count += await self._send(batch[-1])
                await self._sink.flush()
        except Exception:
            self._backlog.extendleft(reversed(batch))
            raise
        finally:
            self._batch_began_at = math.inf
        self.sent_count += taken_count
        self.dropped_count += len(batch) - taken_count
        await asyncio.sleep(0)  # A sink that never waits must not keep new events out.

    async def _send(self, event: Event) -> bool:
        try:
            await self._sink.send(event)
        except OSError:
            raise
        except Exception:
            log.exception("the %s sink failed on a %s event", self.type, event.type)
            return False
        return True

    def _note_success(self) -> None:
        if self._complaint:
            log.info("the %s sink works again, and has dropped %d events in all", self.type, self.dropped_count)
        self.is_connected, self._complaint = True, None

    def _note_failure(self, error: Exception) -> None:
        if self._complaint != (complaint := describe_failure(error)):
            is_bug = not isinstance(error, OSError)
            log.warning("the %s sink failed, and will keep trying: %s", self.type, complaint, exc_info=is_bug)
        self._complaint = complaint

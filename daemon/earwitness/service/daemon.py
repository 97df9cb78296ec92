"""The daemon's life: bind, warm up, listen, and on a signal end every stream.

What the default config does not use is imported where it is needed, for a quick start.
"""

import asyncio
import itertools
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import zmq.asyncio

from earwitness.config import Config
from earwitness.pipeline.events import Heartbeat
from earwitness.service.calls.engine import Engine, hearing, run_on_timed_loop, run_until_one_ends
from earwitness.service.calls.load import TimedSelector
from earwitness.service.health.notify import notify, watchdog_period_s
from earwitness.service.outlet import Outlet, make_sink
from earwitness.service.remote import RemoteControl
from earwitness.service.sockets.control import Control
from earwitness.service.sockets.endpoints import bound, is_tcp
from earwitness.service.sockets.publisher import Batching, Publisher
from earwitness.verifier import Verifier

if TYPE_CHECKING:
    from earwitness.service.sockets.guard import Guard

HEARTBEAT_S = 1.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_Duty = Callable[[], Coroutine[Any, Any, None]]

log = logging.getLogger(__name__)


def run(verifier: Verifier) -> None:
    """Until SIGTERM or SIGINT."""
    run_on_timed_loop(partial(_serve_until_signalled, verifier))


async def _serve_until_signalled(verifier: Verifier, selector: TimedSelector) -> None:
    stopping = asyncio.Event()

    def give_up_starting(*_: object) -> None:
        """The loop's own handlers would wait for compiling and rebuilding, which may hold it for a long time."""
        stopping.set()  # In case a library swallows the exception.
        sys.exit()

    for number in _STOP_SIGNALS:
        signal.signal(number, give_up_starting)
    async with AsyncExitStack() as stack:
        duties = await _start(verifier, selector, stack)
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        config = verifier.config
        notify("READY=1")
        heard = (
            ", ".join(f"{each.type} {getattr(each, 'listen', '')}".strip() for each in config.sources[:8]) or "nothing"
        )
        log.info("ready: events on %s, control on %s, hearing %s", config.publish, config.control, heard)
        await run_until_one_ends(stopping.wait(), *(duty() for duty in duties))
        notify("STOPPING=1")


async def _start(verifier: Verifier, selector: TimedSelector, stack: AsyncExitStack) -> list[_Duty]:
    """Return what must then be kept running."""
    config, core_count = verifier.config, len(os.sched_getaffinity(0))
    publisher, control, guard = _listen(config, stack)
    remote, outlets = RemoteControl(), []
    for sink in [make_sink(settings) for settings in config.sinks]:
        sink.control = remote
        outlets.append(Outlet(sink, publisher))
        stack.callback(outlets[-1].stop)
    if not config.sources:
        log.warning("the config lists no sources, so there is nothing to hear")
    log.info("starting; the first time, compiling takes about a minute")
    duties: list[_Duty] = []
    if config.metrics_port:
        from earwitness.service.health.metrics import Metrics, exposed

        metrics = Metrics(publisher, lambda: engine.vitals())  # Before the sources, so that it misses no event.
        duties.append(metrics.follow)
    engine: Engine
    if config.workers == 1:
        batching = Batching(publisher)
        stack.callback(batching.flush)
        engine = await stack.enter_async_context(hearing(verifier, selector, core_count, batching, notify, outlets))
    else:
        from earwitness.service.workers.crew import supervising

        engine = await stack.enter_async_context(supervising(config, verifier.run, core_count, publisher, outlets))
    if config.metrics_port:
        stack.enter_context(exposed(config, metrics.registry))
    remote.open(engine)
    return [
        engine.work,
        partial(control.serve, engine, guard if is_tcp(config.control) else None),
        partial(_beat, publisher, verifier.run),
        partial(_feed_watchdog, engine),
        *duties,
    ]


def _listen(config: Config, stack: AsyncExitStack) -> tuple[Publisher, Control, "Guard | None"]:
    context = zmq.asyncio.Context()
    stack.callback(context.destroy)
    publisher, control, guard = Publisher(context), Control(context), None
    if config.uses_tcp:
        from earwitness.service.sockets.guard import Guard

        stack.enter_context((guard := Guard(config)).on_duty(context))
    for socket, endpoint in ((publisher.socket, config.publish), (control.socket, config.control)):
        if guard and is_tcp(endpoint):
            guard.protect(socket)
        stack.enter_context(bound(socket, endpoint, config.group))
    return publisher, control, guard


async def _beat(publisher: Publisher, run: str) -> None:
    started_at = time.monotonic()
    for seq in itertools.count():
        uptime_s = round(time.monotonic() - started_at, 3)
        publisher.publish([Heartbeat(stream="", seq=seq, t=uptime_s, run=run)])
        await asyncio.sleep(max(HEARTBEAT_S - (time.monotonic() - started_at) % HEARTBEAT_S, HEARTBEAT_S / 2))


async def _feed_watchdog(engine: Engine) -> None:
    """Only while every loop that handles audio is turning, so that systemd notices if one stays stuck or dead."""
    period_s = min(watchdog_period_s() or HEARTBEAT_S, HEARTBEAT_S)
    while True:
        if engine.is_well:
            notify("WATCHDOG=1")
        await asyncio.sleep(period_s)

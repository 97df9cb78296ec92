"""Inside a worker.

It has two private sockets to its supervisor, each a stream of msgpack lists. Orders come on one. Everything that the
worker says goes on the other, in order, so the supervisor knows exactly which streams were open if the worker dies.
"""

import asyncio
import signal
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import msgpack

from earwitness.config import Config
from earwitness.errors import EarwitnessError
from earwitness.pipeline.events import Event, Meta
from earwitness.service.calls.claims import Address, WaitingClaims
from earwitness.service.calls.engine import TIDY_S, LocalEngine, hearing, run_on_timed_loop, run_until_one_ends
from earwitness.service.calls.load import TimedSelector
from earwitness.service.health.logs import start_logging
from earwitness.service.requests import parse_request, reply_with
from earwitness.verifier import Verifier

READ_BYTES = 1 << 18


class _Reporter:
    """Writes block, since the supervisor does little but read them. Its death is noticed on the other socket."""

    def __init__(self, reports: socket.socket) -> None:
        self._socket, self._pack, self._unsent = reports, msgpack.Packer().pack, bytearray()

    def publish(self, events: Iterable[Event]) -> None:
        """One write carries all the events of a turn of the loop."""
        for event in events:
            if not self._unsent:
                asyncio.get_running_loop().call_soon(self.flush)
            self._unsent += self._pack(("event", event.type, event.stream, self._pack(event.to_wire())))

    def tell(self, *report: Any) -> None:
        self._unsent += self._pack(report)
        self.flush()

    def ask(self, *question: Any) -> Any:
        self.tell(*question)
        answers = msgpack.Unpacker()
        with suppress(ConnectionError):
            while data := self._socket.recv(4096):
                answers.feed(data)
                for answer in answers:
                    return answer
        return None

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, bytearray()
        if unsent:
            with suppress(ConnectionError):
                self._socket.sendall(unsent)


class _SupervisorsClaims(WaitingClaims):
    """They wait in one place, so that each binds to one leg. A new call waits for the answer before it is scored."""

    def __init__(self, reporter: _Reporter) -> None:
        super().__init__()
        self._reporter = reporter

    def register(self, address: Address, speaker: str | None) -> None:
        """The supervisor does so, on seeing from the reply that the claim found no stream."""

    def take(self, meta: Meta) -> str | None:
        speaker: str | None = self._reporter.ask("take_claim", meta)
        return speaker


def work(config: Config, run: str, core_count: int, orders: socket.socket, reports: socket.socket) -> None:
    """Until SIGTERM, or until the supervisor closes `orders` or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to all, and the supervisor stops them in order.
    if sys.__stdin__:  # multiprocessing has put /dev/null in its place.
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
    start_logging(config)
    reporter = _Reporter(reports)
    try:
        with Verifier(config) as verifier:
            verifier.run = run
            run_on_timed_loop(partial(_serve, verifier, core_count, orders, reporter))
    except EarwitnessError as error:
        reporter.tell("refusal", str(error))
    finally:
        reporter.flush()


async def _serve(
    verifier: Verifier, core_count: int, orders: socket.socket, reporter: _Reporter, selector: TimedSelector
) -> None:
    stopping, notify, claims = asyncio.Event(), partial(reporter.tell, "notify"), _SupervisorsClaims(reporter)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with hearing(verifier, selector, core_count, reporter, notify, claims=claims) as engine:
        await run_until_one_ends(
            engine.work(), _obey(engine, orders, reporter), _report_vitals(engine, reporter), stopping.wait()
        )


async def _report_vitals(engine: LocalEngine, reporter: _Reporter) -> None:
    while True:
        reporter.tell("vitals", asdict(engine.vitals()))
        await asyncio.sleep(TIDY_S)


async def _obey(engine: LocalEngine, orders: socket.socket, reporter: _Reporter) -> None:
    """An order is a number and a control request, or None to catch up with the store."""

    async def perform(message: dict[str, Any] | None) -> Any:
        return await (engine.perform(parse_request(message, "control")) if message else engine.table.follow_store())

    async def carry_out(number: int, message: dict[str, Any] | None) -> None:
        reporter.tell("reply", number, await reply_with(perform(message)))

    orders.setblocking(False)
    unpacker, tasks = msgpack.Unpacker(), set()
    with suppress(ConnectionError):
        while data := await asyncio.get_running_loop().sock_recv(orders, READ_BYTES):
            unpacker.feed(data)
            for order in unpacker:
                tasks.add(task := asyncio.create_task(carry_out(*order)))
                task.add_done_callback(tasks.discard)

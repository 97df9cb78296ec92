"""One worker's process, as its supervisor sees it."""

import asyncio
import itertools
import multiprocessing
import socket
from contextlib import suppress
from typing import Any

import msgpack

from earwitness.config import Config
from earwitness.errors import DaemonError
from earwitness.service.calls.claims import WaitingClaims
from earwitness.service.health.notify import notify
from earwitness.service.health.vitals import Vitals
from earwitness.service.sockets.publisher import Publisher
from earwitness.service.workers.ledger import Ledger
from earwitness.service.workers.worker import READ_BYTES, work

_EXIT_S = 2.0


class Handle:
    """Starts the process. Whenever and however that ends, so do its streams and the requests that it was given."""

    def __init__(self, config: Config, run: str, core_count: int, publisher: Publisher, claims: WaitingClaims) -> None:
        self._publisher, self._claims, self._loop = publisher, claims, asyncio.get_running_loop()
        self.ledger = Ledger()
        self.vitals: Vitals | None = None
        """None until it is ready."""
        self.silent_ticks = 0
        self.has_started, self.has_ended = asyncio.Event(), asyncio.Event()
        """Both are set if it fails to start."""
        self._refusal: str | None = None
        self._unpacker, self._numbers = msgpack.Unpacker(), itertools.count()
        self._replies: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._sending = asyncio.Lock()
        (self._orders, its_orders), (self._reports, its_reports) = socket.socketpair(), socket.socketpair()
        with its_orders, its_reports:  # Not a fork, since ZeroMQ and the sinks have threads.
            arguments = config, run, core_count, its_orders, its_reports
            self.process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
            self.process.start()
        self._orders.setblocking(False)
        self._loop.add_reader(self._reports, self._read)

    @property
    def is_ready(self) -> bool:
        return self.vitals is not None and not self.has_ended.is_set()

    async def order(self, message: dict[str, Any] | None) -> Any:
        """The result of a control request; None has the worker catch up with the store. A refusal is raised."""
        self._replies[number := next(self._numbers)] = replied = self._loop.create_future()
        try:
            await asyncio.shield(self._send(msgpack.packb((number, message))))  # Half an order would spoil the next.
            reply = await replied
        finally:
            del self._replies[number]
        if not reply["ok"]:
            raise DaemonError(reply["error"])
        return reply["result"]

    async def _send(self, packed: bytes) -> None:
        async with self._sending:
            if self.has_ended.is_set():
                self._fail_requests()
                return
            with suppress(ConnectionError):  # Its end is about to be read.
                await self._loop.sock_sendall(self._orders, packed)

    def ask_to_stop(self) -> None:
        if self.is_ready or self.ledger:
            self.process.terminate()
        else:
            self.process.kill()  # It has nothing to finish, and may be compiling for minutes yet.

    async def bury(self) -> str:
        """Wait for the process to end, and return the cause."""
        await self.has_ended.wait()
        await asyncio.to_thread(self.process.join, _EXIT_S)
        self.process.kill()
        await asyncio.to_thread(self.process.join)
        async with self._sending:
            self._orders.close()
        code = self.process.exitcode or 0
        return self._refusal or (f"it got signal {-code}" if code < 0 else f"it exited with status {code}")

    def _read(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._reports.recv(READ_BYTES)
        self._unpacker.feed(data)
        for report in self._unpacker:
            self._take(report)
        if not data:
            self._loop.remove_reader(self._reports)
            self._reports.close()
            self._publisher.publish(self.ledger.end_all())
            self._fail_requests()
            self.has_started.set()
            self.has_ended.set()

    def _take(self, report: list[Any]) -> None:
        match report:
            case "event", kind, stream, packed:
                self.ledger.note(kind, stream, packed)
                self._publisher.relay(f"{kind}/{stream}/", packed)
            case "take_claim", meta:
                with suppress(ConnectionError):
                    self._reports.sendall(msgpack.packb(self._claims.take(meta)))
            case "reply", number, reply if number in self._replies and not self._replies[number].done():
                self._replies[number].set_result(reply)
            case "vitals", values:
                self.vitals, self.silent_ticks = Vitals(**values), 0
                self.has_started.set()
            case "notify", state:
                notify(state)
            case "refusal", message:
                self._refusal = message

    def _fail_requests(self) -> None:
        for replied in self._replies.values():
            if not replied.done():
                replied.set_result({"ok": False, "error": "the worker that had this request died; ask again"})

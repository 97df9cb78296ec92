"""The control socket: a ROUTER that a plain REQ can call."""

import asyncio
from typing import TYPE_CHECKING, Any

import msgpack
import zmq
import zmq.asyncio

from earwitness.config import Right
from earwitness.errors import DaemonError
from earwitness.service.calls.engine import Engine
from earwitness.service.requests import parse_request, reply_with

if TYPE_CHECKING:
    from earwitness.service.sockets.guard import Guard

MAX_REQUEST_BYTES = 1 << 20
_MOST_AT_ONCE = 16


async def _run(engine: Engine, packed: bytes, right: Right) -> Any:
    try:
        message = msgpack.unpackb(packed)
    except (ValueError, TypeError):
        message = None
    if not isinstance(message, dict):
        raise DaemonError("a request must be one msgpack map, such as {v: 1, op: status}")
    return await engine.perform(parse_request(message, right))


class Control:
    def __init__(self, context: zmq.asyncio.Context) -> None:
        self.socket = context.socket(zmq.ROUTER)
        self.socket.linger, self.socket.maxmsgsize = 0, MAX_REQUEST_BYTES

    async def serve(self, engine: Engine, guard: "Guard | None") -> None:
        """A few requests run side by side, so that one waiting for the store does not hold up the rest.

        Without a `guard`, whoever can open the socket has control.
        """

        async def attend() -> None:
            while True:
                *route, request = await self.socket.recv_multipart(copy=False)
                right = guard.right_of(request) if guard else "control"
                reply = await reply_with(_run(engine, request.bytes, right))
                await self.socket.send_multipart([*route, msgpack.packb(reply)])
                await asyncio.sleep(0)  # With requests always waiting, nothing above would let audio in.

        await asyncio.gather(*(attend() for _ in range(_MOST_AT_ONCE)))

"""Control from a bus that many daemons share. Each hears every request, and the one that has the call answers."""

import asyncio
from typing import Any

from earwitness.errors import DaemonError
from earwitness.service.calls.engine import Engine
from earwitness.service.requests import REQUESTS, AboutOneLeg, parse_request, reply_with


class RemoteControl:
    """Make it on the daemon's loop. Requests wait until it is opened."""

    def __init__(self) -> None:
        self.ops = {op: kind.is_about_store for op, kind in REQUESTS.items()}
        """True for those that only one daemon should be given, since they all share the store."""
        self._loop = asyncio.get_running_loop()
        self._engine: asyncio.Future[Engine] = self._loop.create_future()

    def open(self, engine: Engine) -> None:
        self._engine.set_result(engine)

    async def answer(self, op: str, keys: object) -> dict[str, Any] | None:
        """The reply, or None if the call is not here. Await it on any loop."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._answer(op, keys), self._loop))

    async def _answer(self, op: str, keys: object) -> dict[str, Any] | None:
        engine, is_here = await asyncio.shield(self._engine), True

        async def perform() -> Any:
            nonlocal is_here
            # The bus has checked the right to this op, so the keys must not name another.
            if not isinstance(keys, dict) or keys.get("op", op) != op:
                raise DaemonError(f"a request must be a map of the keys of {op}")
            request = parse_request(keys | {"op": op}, "control")
            if isinstance(request, AboutOneLeg):
                if request.sender is not None:
                    raise DaemonError("a sender may have calls on several daemons; name the stream or its call_id")
                if (stream := engine.locate(request)) is None:
                    is_here = False
                    return None
                # By its id, a claim cannot be left waiting here if the call ends meanwhile.
                request = request.model_copy(update={"stream": stream, "call_id": None})
            return await engine.perform(request)

        reply = await reply_with(perform())
        return reply if is_here else None

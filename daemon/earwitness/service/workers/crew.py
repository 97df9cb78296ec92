"""The workers as one engine: dealing out the sources, replacing the dead, and routing requests."""

import asyncio
import gc
import itertools
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from earwitness.config import Config, SourceSettings
from earwitness.errors import DaemonError
from earwitness.service.calls.claims import WaitingClaims
from earwitness.service.calls.engine import TIDY_S, run_until_one_ends
from earwitness.service.health.vitals import Vitals
from earwitness.service.outlet import Outlet
from earwitness.service.requests import AboutOneLeg, Claim, Request, Status, Streams
from earwitness.service.sockets.publisher import Publisher
from earwitness.service.workers.handle import Handle

# Counted in ticks of TIDY_S, so that the supervisor's own delay is not held against a worker.
_LATE_TICKS, _STUCK_TICKS = 3, 10
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 10.0
_STOPPING_S = 10.0

log = logging.getLogger(__name__)


def deal_sources(config: Config, stack: ExitStack) -> list[Config]:
    """Each worker's config. The sources that cannot be shared go to the workers in turn."""
    hands: list[list[SourceSettings]] = [[] for _ in range(config.workers)]
    turns = itertools.cycle(hands)
    for source in config.sources:
        if shares := source.share(config.workers, stack):
            for hand, share in zip(hands, shares, strict=True):
                hand.append(share)
        else:
            next(turns).append(source)
    return [config.model_copy(update={"sources": hand, "sinks": []}) for hand in hands]


class Crew:
    def __init__(
        self, configs: list[Config], run: str, core_count: int, publisher: Publisher, outlets: Sequence[Outlet]
    ) -> None:
        self._configs, self._run, self._publisher, self._outlets = configs, run, publisher, outlets
        self._cores_each = max(core_count // len(configs), 1)
        self._claims = WaitingClaims()
        self._launches = itertools.count(1)
        self._handles: list[Handle] = []
        self._past: list[Vitals] = []  # At most one: what the dead had counted, so that no counter falls.

    async def start(self) -> None:
        """The first goes alone, since it may have kernels to compile and voiceprints to rebuild."""
        for configs in (self._configs[:1], self._configs[1:]):
            self._handles += map(self._launch, configs)
            for handle in self._handles:
                await handle.has_started.wait()
                if not handle.is_ready:
                    raise DaemonError(f"a worker could not start: {await handle.bury()}")

    async def stop(self) -> None:
        for handle in self._handles:
            handle.ask_to_stop()
        burials = asyncio.gather(*(handle.bury() for handle in self._handles))
        await asyncio.wait([burials], timeout=_STOPPING_S)
        for handle in self._handles:
            handle.process.kill()
        await burials

    def _launch(self, config: Config) -> Handle:
        run = f"{self._run}-{next(self._launches)}"  # No replacement repeats a stream id.
        return Handle(config, run, self._cores_each, self._publisher, self._claims)

    async def work(self) -> None:
        await run_until_one_ends(self._keep_watch(), *map(self._keep_filled, range(len(self._handles))))

    async def _keep_watch(self) -> None:
        while True:
            await asyncio.sleep(TIDY_S)
            self._claims.drop_lapsed()
            for handle in self._ready():
                handle.silent_ticks += 1
                if handle.silent_ticks == _STUCK_TICKS:
                    log.error("the worker with pid %s is stuck, and is being killed", handle.process.pid)
                    handle.process.kill()

    async def _keep_filled(self, place: int) -> None:
        retry_s = 0.0
        while True:
            dead, began = self._handles[place], time.monotonic()
            cause = await dead.bury()
            log.error("the worker with pid %s ended, and will be replaced: %s", dead.process.pid, cause)
            had_settled = dead.vitals and time.monotonic() - began > _LONGEST_RETRY_S
            await asyncio.sleep(retry_s := 0 if had_settled else retry_s)
            retry_s = min(max(2 * retry_s, _FIRST_RETRY_S), _LONGEST_RETRY_S)
            total = self._add_up([*self._past, *filter(None, [dead.vitals])])
            total.counters["workers_lost"] = total.counters.get("workers_lost", 0) + 1
            self._handles[place], self._past = self._launch(self._configs[place]), [total]

    def _ready(self) -> list[Handle]:
        return [handle for handle in self._handles if handle.is_ready]

    @property
    def is_well(self) -> bool:
        return all(handle.is_ready and handle.silent_ticks < _LATE_TICKS for handle in self._handles)

    @staticmethod
    def _add_up(parts: list[Vitals]) -> Vitals:
        counters = sum((Counter(part.counters) for part in parts), Counter[str]())
        return replace(parts[-1], audio_s=sum(part.audio_s for part in parts), counters=dict(counters))

    def vitals(self) -> Vitals:
        """Counts are totals, and loads are the busiest worker's."""
        handles = list(self._handles)
        total = self._add_up([*self._past, *(handle.vitals for handle in handles if handle.vitals)])
        living = [handle.vitals for handle in handles if handle.vitals and handle.is_ready]
        return replace(
            total,
            run=self._run,
            stream_count=sum(len(handle.ledger) for handle in handles),
            waiting_claim_count=len(self._claims),
            load=max((each.load for each in living), default=0),
            busy={part: max((each.busy[part] for each in living), default=0) for part in total.busy},
            is_store_up=all(each.is_store_up for each in living),
            sinks=[outlet.describe() for outlet in self._outlets],
            workers=[
                {"pid": each.process.pid, "ready": each.is_ready, "streams": len(each.ledger)} for each in handles
            ],
        )

    def locate(self, request: AboutOneLeg) -> str | None:
        return request.choose({stream: meta for each in self._handles for stream, meta in each.ledger.metas().items()})

    async def perform(self, request: Request) -> Any:
        if isinstance(request, Status):
            return self.vitals().as_status()
        message = {"op": type(request).__name__.lower(), **request.model_dump()}
        if isinstance(request, Streams):
            return [stream for streams in await self._order_all(message) for stream in streams]
        if isinstance(request, AboutOneLeg):
            return await self._perform_on_leg(request, message)
        result = await self._any().order(message)
        await self._order_all(None)  # So that a removal holds on every stream by the time of its reply.
        return result

    async def _perform_on_leg(self, request: AboutOneLeg, message: dict[str, Any]) -> Any:
        """Without the leg, any worker can refuse the request, or check a claim that is to wait."""
        result = await (self._holder(request) or self._any()).order(message)
        while isinstance(request, Claim) and result["stream"] is None:
            if (holder := self._holder(request)) is None:  # Or else the call began during the check.
                self._claims.register(request.address(), result["speaker"])
                break
            result = await holder.order(message)
        return result

    def _holder(self, request: AboutOneLeg) -> Handle | None:
        stream = self.locate(request)
        return next((handle for handle in self._handles if stream in handle.ledger), None)

    def _any(self) -> Handle:
        if not (ready := self._ready()):
            raise DaemonError("every worker is being replaced; ask again")
        return min(ready, key=lambda handle: (max(handle.silent_ticks, 1), len(handle.ledger)))

    async def _order_all(self, message: dict[str, Any] | None) -> list[Any]:
        """One that dies meanwhile has no streams left to speak for."""
        results = await asyncio.gather(*(handle.order(message) for handle in self._ready()), return_exceptions=True)
        return [result for result in results if not isinstance(result, BaseException)]


@asynccontextmanager
async def supervising(
    config: Config, run: str, core_count: int, publisher: Publisher, outlets: Sequence[Outlet]
) -> AsyncIterator[Crew]:
    """Entered once every worker is ready. At the end they finish their streams and exit."""
    with ExitStack() as listeners:
        crew = Crew(deal_sources(config, listeners), run, core_count, publisher, outlets)
        try:
            await crew.start()
            gc.freeze()
            yield crew
        finally:
            await crew.stop()

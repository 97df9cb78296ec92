"""A sound card's input: one stream for as long as it stays plugged in."""

import asyncio
import logging
from contextlib import suppress

from pydantic import Field

from earwitness.config import SourceSettings
from earwitness.errors import DeviceError
from earwitness.inputs.microphone import Microphone
from earwitness.service.source import Source

READ_EVERY_S = 0.02
REOPEN_EVERY_S = 2.0

_log = logging.getLogger(__name__)


class MicrophoneSettings(SourceSettings):
    hears_utterances = True

    device: str | None = Field(default=None, coerce_numbers_to_str=True)
    forget_after: float = Field(default=3, gt=0)


class MicrophoneSource(Source[MicrophoneSettings]):
    settings_type = MicrophoneSettings

    async def start(self) -> None:
        microphone = await asyncio.to_thread(Microphone, self.settings.device)
        self._stopping = asyncio.Event()  # Cancelling could orphan a device that a thread is still opening.
        self._task = asyncio.create_task(self._run(microphone))

    async def stop(self) -> None:
        self._stopping.set()
        await self._task

    async def _still_running_after(self, pause_s: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), pause_s)
        return not self._stopping.is_set()

    async def _run(self, microphone: Microphone) -> None:
        await self._record(microphone)
        while await self._still_running_after(REOPEN_EVERY_S):
            with suppress(DeviceError):
                await self._record(await asyncio.to_thread(Microphone, self.settings.device))

    async def _record(self, microphone: Microphone) -> None:
        try:
            leg = self.host.open(microphone.rate, {"device": microphone.name})
            while await self._still_running_after(READ_EVERY_S):
                try:
                    samples, lost_count = microphone.read()
                except DeviceError as error:
                    _log.warning("%s", error)
                    leg.close("device_lost")
                    return
                if lost_count:
                    leg.warn("overflow", f"lost {lost_count / microphone.rate:.2f} s of audio; the machine is too busy")
                    leg.skip(lost_count)
                leg.feed(samples)
        finally:
            await asyncio.to_thread(microphone.close)

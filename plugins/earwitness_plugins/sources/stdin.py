"""Raw audio on standard input, from a pipe or a file."""

import asyncio
import os
import select
import sys

from pydantic import Field

from earwitness.config import SourceSettings
from earwitness.errors import ConfigError
from earwitness.service.source import Source
from earwitness_plugins.sources.common.tap import Tap, parse_raw_codec
from earwitness_plugins.sources.common.waking import EARLY_S

_CATCH_UP_S = 0.04
_PIPE_BYTES = 16384  # What any pipe holds before its writer has to wait.
_LONGEST_FEED_S = 0.25  # Of audio, so that a file leaves other streams their turn.
_HEADERS = (b"RIFF", b"OggS", b"fLaC", b"NIST", b".snd")


class StdinSettings(SourceSettings):
    rate: int = Field(ge=8000, le=192_000)
    channels: int = Field(default=1, ge=1, le=2)


class StdinSource(Source[StdinSettings]):
    settings_type = StdinSettings

    async def start(self) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise ConfigError("the stdin source needs audio piped into `earwitness serve`")
        self._task = asyncio.create_task(self._play(sys.stdin.fileno()))

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _play(self, descriptor: int) -> None:
        rate, channels = self.settings.rate, self.settings.channels
        bytes_per_s = 2 * channels * rate
        size = min(round(bytes_per_s * _LONGEST_FEED_S), _PIPE_BYTES)
        data = await _read(descriptor, size)
        tap = Tap(self.host, parse_raw_codec(f"L16/{rate}/{channels}"), {"call_id": "stdin"})
        if data.startswith(_HEADERS):
            tap.end("error", "standard input begins with a file header; send raw samples, as with `-f s16le`")
            return
        while data:
            tap.add(data)
            tap.flush()
            while any(leg.is_behind for leg in tap.legs):
                await asyncio.sleep(_CATCH_UP_S)
            # A short read shows that the audio is live, and so that its next block will take time to come.
            await asyncio.sleep(0 if len(data) == size else min(tap.bytes_wanted, size) / bytes_per_s - EARLY_S)
            data = await _read(descriptor, size)
        tap.end("finished")


async def _read(descriptor: int, size: int) -> bytes:
    if not select.select([descriptor], [], [], 0)[0]:  # A regular file, which the loop cannot watch, is always ready.
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(descriptor)
    return os.read(descriptor, size)

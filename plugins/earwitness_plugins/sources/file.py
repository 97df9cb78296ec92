"""A recording, played into the daemon as if it were live."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
from pydantic import Field

from earwitness.arrays import F32
from earwitness.config import ConfigPath, SourceSettings
from earwitness.errors import AudioError
from earwitness.inputs.audio import AudioFile
from earwitness.service.source import Leg, Source


class FileSettings(SourceSettings):
    path: ConfigPath
    channel: int | None = Field(default=None, ge=1)
    speed: float = Field(default=1, gt=0)
    delay: float = Field(default=0, ge=0)


class FileSource(Source[FileSettings]):
    settings_type = FileSettings

    async def start(self) -> None:
        self._file, blocks = await asyncio.to_thread(self._open)
        self._reader = ThreadPoolExecutor(1, "file")  # One thread, so that closing waits for a read in progress.
        self._task = asyncio.create_task(self._play(blocks))

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await asyncio.wrap_future(self._reader.submit(self._file.__exit__))
        self._reader.shutdown()

    def _open(self) -> tuple[AudioFile, Iterator[F32]]:
        """Decodes the first block too, since a file can have a good header and no audio."""
        file = AudioFile(self.settings.path, self.settings.channel)
        blocks = file.blocks()
        try:
            return file, chain([next(blocks)], blocks)
        except AudioError:
            file.__exit__()
            raise

    async def _play(self, blocks: Iterator[F32]) -> None:
        await asyncio.sleep(self.settings.delay)
        leg = self.host.open(self._file.rate, {"path": str(self.settings.path)})
        try:
            await self._pace(blocks, leg)
        except AudioError as error:
            leg.warn("bad_audio", str(error))
            leg.close("error")
            return
        if self._file.truncation:
            leg.warn("truncated", self._file.truncation)
        leg.close("finished")

    async def _pace(self, blocks: Iterator[F32], leg: Leg) -> None:
        loop, rate, speed = asyncio.get_running_loop(), self._file.rate, self.settings.speed
        began, sample_count = loop.time(), 0
        while (block := await loop.run_in_executor(self._reader, lambda: next(blocks, None))) is not None:
            while block.size:
                samples, block = np.split(block, [leg.samples_wanted])
                sample_count += samples.size
                await asyncio.sleep(began + sample_count / rate / speed - loop.time())
                leg.feed(samples)

"""Events as JSON lines, added to a file or written to standard output."""

import os
import stat
import sys

from pydantic import Field

from earwitness.config import ConfigPath, SinkSettings
from earwitness.outputs import check_writable
from earwitness.pipeline.events import EVENT_TYPES, Event
from earwitness.service.sink import Sink, as_json


class JsonLinesSettings(SinkSettings):
    path: ConfigPath | None = None
    events: list[str] = Field(default_factory=lambda: [name for name in EVENT_TYPES if name != "heartbeat"])
    drop_after: float = Field(default=86400, gt=0)  # A record is worth having late.


class JsonLinesSink(Sink[JsonLinesSettings]):
    settings_type = JsonLinesSettings

    def __init__(self, settings: JsonLinesSettings) -> None:
        super().__init__(settings)
        self._descriptor: int | None = None
        self._lines: list[bytes] = []
        if settings.path:
            check_writable(settings.path)

    async def connect(self) -> None:
        if self.settings.path is None:
            self._descriptor = os.dup(sys.stdout.fileno())
            return
        # Without O_NONBLOCK, opening a named pipe would wait for its reader.
        self._descriptor = os.open(self.settings.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
        os.set_blocking(self._descriptor, True)
        if self._ends_within_a_line():
            os.write(self._descriptor, b"\n")

    async def send(self, event: Event) -> None:
        self._lines.append(as_json(event) + b"\n")

    async def flush(self) -> None:
        unwritten, self._lines = b"".join(self._lines), []
        if self._was_rotated():
            await self.close()
            await self.connect()
        assert self._descriptor is not None
        while unwritten:
            unwritten = unwritten[os.write(self._descriptor, unwritten) :]

    async def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    async def probe(self) -> None:
        """The path was checked when the sink was made. Connecting would make the file, perhaps as the wrong user."""

    def _was_rotated(self) -> bool:
        assert self._descriptor is not None
        path = self.settings.path
        return path is not None and not (path.exists() and os.path.samestat(path.stat(), os.fstat(self._descriptor)))

    def _ends_within_a_line(self) -> bool:
        """As after a crash or a full disk."""
        assert self.settings.path is not None
        status = self.settings.path.stat()
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return False
        with self.settings.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"

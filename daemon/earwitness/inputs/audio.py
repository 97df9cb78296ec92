"""Reading audio files, a block at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Self

import av
import numpy as np

from earwitness.arrays import F32
from earwitness.errors import AudioError, TalkersError
from earwitness.samples import as_float, check_rate

_BLOCK_SAMPLES = 1 << 15
_MISSING_S = 0.25  # Codec padding accounts for less than this.
_LONGEST_OGG_PAGE_BYTES = 27 + 255 + 255 * 255
_AMR_FRAME_S = 0.02
_AMR_PAUSE_BYTES = 6  # Frames this small stand for a pause, and FFmpeg's decoder refuses them.
_UNKNOWN_WAV_BYTES = 0x7FFF0000  # Programs that write to a pipe declare this much or more.

# Asterisk's files without a header: FFmpeg's name for each, and the rate if the codec does not fix it.
_HEADERLESS: dict[str, tuple[str, int | None]] = {
    **{f".{codec}": (codec, None) for codec in ("gsm", "g722", "g729")},
    **dict.fromkeys((".ulaw", ".ul", ".ulw", ".mu", ".mulaw"), ("mulaw", 8000)),
    **dict.fromkeys((".alaw", ".al", ".alw"), ("alaw", 8000)),
    **dict.fromkeys((".sln", ".slin"), ("s16le", 8000)),
    **{f".sln{hz // 1000}": ("s16le", hz) for hz in (12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)},
}
# For others, FFmpeg guesses the duration from the size.
_FORMATS_WITH_DURATION = {"aiff", "au", "flac", "matroska", "mov", "nistsphere", "wav"}

FilePath = str | os.PathLike[str]


class AudioFile:
    """One recording. `channel` counts from 1; without it, the one that holds the talker is read. None is ever mixed."""

    def __init__(self, path: FilePath, channel: int | None = None) -> None:
        self.path = Path(path)
        self.truncation: str | None = None
        """After reading: what to tell the user if the recording was cut short."""
        self._is_damaged = False
        self._read_s = self._reached_s = 0.0
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(self.path.open("rb"))
                self._head = self._file.peek(12)[:12]
                if not self._head:
                    raise AudioError(f"{self.path}: the file is empty")
                self._container: Any = stack.enter_context(self._open_container())
                self._stream = self._container.streams.audio[0]
                self.rate: int = self._stream.cctx.rate
                self.channels: int = self._stream.cctx.channels
            except (av.FFmpegError, IndexError, AttributeError):
                raise AudioError(f"{self.path}: {self._why_unreadable()}") from None
            except OSError as error:
                raise AudioError(f"{self.path}: {error.strerror}") from None
            if not self.rate:
                raise AudioError(f"{self.path}: {self._why_unreadable()}")
            check_rate(self.rate, f"{self.path}: ")
            if channel is not None and not 1 <= channel <= self.channels:
                raise AudioError(f"{self.path}: there is no channel {channel}; it has {self.channels}, counted from 1")
            self._talking = [channel or 1] if channel or self.channels == 1 else None
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _open_container(self) -> Any:
        raw = None if self._head.startswith((b"RIFF", b".snd")) else _HEADERLESS.get(self.path.suffix.lower())
        name, rate = raw or (None, None)
        # An open file and no protocols: neither a name nor a playlist can make FFmpeg fetch anything else.
        options = {"protocol_whitelist": "none"} | ({"sample_rate": str(rate)} if rate else {})
        return av.open(self._file, "r", name, container_options=options)

    def _why_unreadable(self) -> str:
        if self._head[4:8] == b"ftyp":
            return "an MP4 file without audio, or cut short before its index"
        if self.path.suffix.lower() in (".raw", ".pcm"):
            return "raw audio does not say what it is; rename it .sln, .sln16, .ulaw or .alaw"
        return "not an audio file, or in a format that FFmpeg cannot read"

    @property
    def duration_s(self) -> float | None:
        """As the header has it, or as FFmpeg guesses."""
        if self._stream.duration is not None:
            return float(self._stream.duration * self._stream.time_base)
        return None if self._container.duration is None else float(self._container.duration / av.time_base)

    @property
    def share_read(self) -> float:
        return min(self._read_s / self.duration_s, 1) if self.duration_s else 0

    def talking_channels(self, report: Callable[[float], None] = lambda share_done: None) -> list[int]:
        """The best channel for each talker, and at least one. With a choice to make, this reads the file through."""
        if self._talking:
            return self._talking
        if not self._file.seekable():
            raise AudioError(f"{self.path}: a pipe with {self.channels} channels; choose one with --channel")
        # Reading a config imports this file, and needs no numba.
        from earwitness.pipeline.tracking.channels import find_talkers

        with AudioFile(self.path) as again:

            def planes() -> Iterator[F32]:
                for block in again._planes():
                    yield as_float(block.ravel(), f"{self.path}: ").reshape(block.shape)
                    report(again.share_read)

            self._talking = [index + 1 for index in find_talkers(planes(), self.channels, self.rate)]
        return self._talking

    def blocks(self) -> Iterator[F32]:
        """Mono float32 samples at `rate`, as far as the file can be read."""
        channel, *others = self.talking_channels()
        if others:
            raise TalkersError(
                f"{self.path}: channels {channel} and {others[0]} hold different talkers; "
                "choose one with --channel, or with `channel` in a list or a config"
            )
        for block in self._planes():
            yield as_float(block[channel - 1], f"{self.path}: ")
        if self._is_damaged or self._ends_early():
            self.truncation = f"{self.path} is cut short or damaged; using the {self._read_s:.1f} s that can be read"

    def _planes(self) -> Iterator[F32]:
        """(channels, samples). The rate and the layout may change midway, as in files that were joined."""
        for (*_, count), frames in groupby(self._frames(), _format_of):
            converter = av.AudioResampler("flt", rate=self.rate, frame_size=_BLOCK_SAMPLES)
            for frame in chain(frames, [None]):
                for block in converter.resample(frame):
                    self._read_s += block.samples / self.rate
                    planes: Any = block.to_ndarray().reshape(-1, count).T
                    yield planes.take(range(self.channels), axis=0, mode="clip")
        if not self._read_s:
            raise AudioError(f"{self.path}: the file holds no audio")

    def _frames(self) -> Iterator[Any]:
        # FFmpeg calls the last packet of a WAV file corrupt if the header gives no length.
        trusts_flag, tick_s = not self._head.startswith(b"RIFF"), float(self._stream.time_base)
        try:
            for packet in self._container.demux(self._stream):
                self._is_damaged |= packet.is_corrupt and trusts_flag
                if packet.pts is not None:
                    self._reached_s = (packet.pts + (packet.duration or 0)) * tick_s
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    if self._stream.name.startswith("amr") and 0 < packet.size <= _AMR_PAUSE_BYTES:
                        yield _silence(round(_AMR_FRAME_S * self.rate), self.rate)
                    else:
                        self._is_damaged = True
        except (av.FFmpegError, OSError):
            self._is_damaged = True

    def _ends_early(self) -> bool:
        name, stream = self._container.format.name.split(",")[0], self._stream
        size = os.fstat(self._file.fileno()).st_size
        if self._head.startswith(b"RIFF"):
            # Some programs count the first 8 bytes, or the whole header, twice.
            return 0 < size < int.from_bytes(self._head[4:8], "little") - 44 < _UNKNOWN_WAV_BYTES
        if name == "ogg" and size:
            self._file.seek(max(size - _LONGEST_OGG_PAGE_BYTES, 0))
            page = b"OggS\0" + self._file.read().rpartition(b"OggS\0")[2]
            return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
        # In an MP3 file, the header that counts the frames gives the encoder's delay too.
        is_declared = name in _FORMATS_WITH_DURATION or (name == "mp3" and bool(stream.start_time))
        is_of_audio = stream.duration is not None or len(self._container.streams) == 1
        return is_declared and is_of_audio and (self.duration_s or 0) - max(self._read_s, self._reached_s) > _MISSING_S


def _format_of(frame: Any) -> tuple[str, int, str, int]:
    return frame.format.name, frame.rate, frame.layout.name, frame.layout.nb_channels


def _silence(sample_count: int, rate: int) -> Any:
    frame = av.AudioFrame.from_ndarray(np.zeros((1, sample_count), np.float32), "fltp", "mono")
    frame.rate = rate
    return frame


def read_audio(path: FilePath, channel: int | None = None) -> tuple[F32, int]:
    """A whole recording and its rate."""
    with AudioFile(path, channel) as file:
        return np.concatenate(list(file.blocks())), file.rate

"""The part of a file that a user means: one channel, and some spans of time."""

from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.arrays import F32, F64
from earwitness.errors import AudioError, MislabelError
from earwitness.inputs.audio import AudioFile, FilePath
from earwitness.inputs.spans import Span
from earwitness.pipeline.front.frontend import Resampler
from earwitness.pipeline.front.mislabel import LabelCheck

LONGEST_SELECTION_S = 2 * 3600
_GAP_S = 0.1  # Between spans, so that no pitch track or delta runs across a cut.


@dataclass(frozen=True)
class Audio:
    """A selection's samples, or a piece of them, at 8 or 16 kHz."""

    samples: F32
    rate: int
    name: str
    warning: str | None = None
    spans: Sequence[Span] = ()

    def file_times_s(self, times_s: F64) -> F64:
        """Where moments of the selection are in the file. One in the gap after a span is at that span's end."""
        if not self.spans:
            return times_s
        starts_s, ends_s = np.transpose(self.spans)
        offsets_s = np.append(0, np.cumsum(ends_s - starts_s + _GAP_S)[:-1])
        at = np.maximum(np.searchsorted(offsets_s, times_s) - 1, 0)
        return np.asarray(np.minimum(starts_s[at] + times_s - offsets_s[at], ends_s[at]))

    def file_time_s(self, t: float) -> float:
        return float(self.file_times_s(np.array([t]))[0])


@dataclass(frozen=True)
class Selection:
    path: FilePath
    channel: int | None = None  # From 1.
    spans: Sequence[Span] = ()  # In seconds; none means all.

    def read(self) -> Audio:
        """Raises `TalkersError` if a channel has to be chosen, and `MislabelError` for audio under the wrong label."""
        whole = next(self.pieces(LONGEST_SELECTION_S))
        if len(whole.samples) > LONGEST_SELECTION_S * whole.rate:
            raise AudioError(f"{whole.name}: over {LONGEST_SELECTION_S // 3600} hours long; choose less of it")
        return whole

    def pieces(self, length_s: float, report: Callable[[float], None] = lambda share_done: None) -> Iterator[Audio]:
        """In constant memory: pieces a little over `length_s`, and then the rest, which carries any warning."""
        spans = _merged(self.spans)
        with AudioFile(self.path, self.channel) as file:
            file.talking_channels(report)
            resampler, label, end_s = Resampler(file.rate), LabelCheck(file.rate), 0.0
            rate, cutter = resampler.rate, _Cutter(spans, resampler.rate)
            data = array("f")  # Grows in place, where joining blocks would take twice the memory.
            for block in file.blocks():
                start_s, end_s = end_s, end_s + len(block) / file.rate
                if label.is_wrong(block) and self._overlaps(start_s, end_s):
                    raise MislabelError(f"{file.path}: {label.message}")
                data.frombytes(cutter.push(resampler.push(block)))
                report(file.share_read)
                if len(data) > length_s * rate:
                    yield Audio(np.asarray(data), rate, str(file.path), spans=spans)
                    data = array("f")
        data.frombytes(cutter.push(resampler.push(np.empty(0, np.float32), last=True), last=True))
        spans = self._spans_within(cutter.sample_count / rate)
        yield Audio(np.asarray(data), rate, str(file.path), file.truncation, spans)

    def _overlaps(self, start_s: float, end_s: float) -> bool:
        return not self.spans or any(first_s < end_s and start_s < last_s for first_s, last_s in self.spans)

    def _spans_within(self, duration_s: float) -> list[Span]:
        for start_s, end_s in sorted(self.spans):
            if not 0 <= start_s < min(end_s, duration_s):
                raise AudioError(f"{self.path}: the span {start_s:g}-{end_s:g} s is not within its {duration_s:.1f} s")
        return [(start_s, min(end_s, duration_s)) for start_s, end_s in _merged(self.spans)]


def _merged(spans: Sequence[Span]) -> list[Span]:
    """In order, and so that no audio counts twice."""
    merged: list[Span] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1]:
            start_s, end_s = merged[-1][0], max(end_s, merged.pop()[1])
        merged.append((start_s, end_s))
    return merged


class _Cutter:
    """Keeps the samples within merged spans, each followed by a gap. With no spans, it keeps all."""

    def __init__(self, spans: Sequence[Span], rate: int) -> None:
        self.sample_count = 0
        self._to_come = deque(np.rint(np.multiply(spans or [(0, np.inf)], rate)).tolist())
        self._gap = np.zeros(round(_GAP_S * rate) if spans else 0, np.float32)

    def push(self, samples: F32, last: bool = False) -> bytes:
        offset, self.sample_count = self.sample_count, self.sample_count + len(samples)
        kept = []
        while self._to_come and self._to_come[0][0] < self.sample_count:
            start, end = self._to_come[0]
            kept.append(samples[int(max(start - offset, 0)) : int(min(end - offset, len(samples)))])
            if end > self.sample_count and not last:
                break
            kept.append(self._gap)
            self._to_come.popleft()
        return b"".join(part.tobytes() for part in kept)

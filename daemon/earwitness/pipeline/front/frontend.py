"""Samples at any rate in, 10 ms frames out. Training, enrolment and live streams all come through here."""

import numpy as np
import soxr

from earwitness.arrays import F32
from earwitness.dsp import analysis
from earwitness.dsp.columns import CLIPPED, HOP, RATE_HZ, WIDE_RATE_HZ, WIDTH
from earwitness.dsp.phones import PhoneModels
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.front.gate import Gate, GateModel

VERSION = 1
"""Raise this when frames change, so that older models are refused and voiceprints are rebuilt."""

_BLOCK_HOPS = 50  # Longer input is cut up, so that the working arrays stay in cache.


def working_rate(rate: int) -> int:
    return WIDE_RATE_HZ if rate > RATE_HZ else RATE_HZ


class Resampler:
    """Brings a stream to its working rate."""

    def __init__(self, rate: int) -> None:
        self.rate = working_rate(rate)
        # Below 8 kHz the sharper filter would hold back more audio than the look-ahead allows.
        quality = "HQ" if rate > RATE_HZ else "LQ"
        self._stream = None if rate == self.rate else soxr.ResampleStream(rate, self.rate, 1, quality=quality)

    def push(self, samples: F32, last: bool = False) -> F32:
        return samples if self._stream is None else self._stream.resample_chunk(samples, last)


class FrontEnd:
    """One stream's analysis at a working rate. Frame `i` describes the audio from `10 * i` to `10 * (i + 1)` ms.

    Without a `gate`, any loud sound near a voiced run counts as speech, and none as clipped.
    """

    def __init__(
        self, rate: int, phones: PhoneModels, all_voiced_formants: bool = False, gate: GateModel | None = None
    ) -> None:
        self._hop = HOP * rate // RATE_HZ
        memory = analysis.new_memory()
        self._arguments = (memory, rate == WIDE_RATE_HZ, all_voiced_formants, *phones)
        self._held, self._offset = memory["frames"][0], memory["offset"][0]
        self._gate = Gate(gate) if gate else None
        self._spare: F32 = np.empty(0, np.float32)
        self._frames_to_drop = analysis.DELAY_FRAMES
        self.is_flushed = False

    def push(self, samples: F32) -> Frames:
        """The frames that these finite, contiguous samples complete."""
        if self._spare.size:
            samples = np.concatenate([self._spare, samples])
        whole = samples.size - samples.size % self._hop
        if self._spare.size or whole < samples.size:
            samples, self._spare = samples[:whole], samples[whole:].copy()
        step = _BLOCK_HOPS * self._hop
        if 0 < whole <= step:
            values = self._analyse(samples)
        else:
            values = np.empty((whole // self._hop, WIDTH), np.float32)
            for at in range(0, whole, step):
                values[at // self._hop :][:_BLOCK_HOPS] = self._analyse(samples[at : at + step])
        if self._frames_to_drop:
            values, self._frames_to_drop = values[self._frames_to_drop :], max(self._frames_to_drop - len(values), 0)
        return Frames(values)

    def finish(self, samples: F32) -> Frames:
        """`push` the last samples, and `flush`."""
        return Frames.join([self.push(samples), self.flush()])

    def flush(self) -> Frames:
        """The frames held back for look-ahead. Nothing may be pushed afterwards."""
        self.is_flushed = True
        # Holding the last level, where zeros would be a click on audio with a DC offset.
        level = np.nan_to_num(self._offset[0])
        return self.push(np.full(analysis.DELAY_FRAMES * self._hop, level, np.float32))

    def _analyse(self, samples: F32) -> F32:
        values = analysis.analyse(samples, *self._arguments)
        if self._gate:
            self._gate.judge(samples, values, self._held)
        else:
            values[:, CLIPPED] = 0
        return values


def frames_of(samples: F32, rate: int, phones: PhoneModels, gate: GateModel | None = None) -> Frames:
    """All the frames of a whole signal."""
    resampler = Resampler(rate)
    front_end = FrontEnd(resampler.rate, phones, gate=gate)
    samples = resampler.push(np.require(samples, np.float32, ["C", "W"]), last=True)
    return front_end.finish(samples)

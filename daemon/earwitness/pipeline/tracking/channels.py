"""Which channels of a recording hold a talker, and which of those hold the same one?

One voice on two channels rises and falls together, whatever the gain, phase or delay between them. Two talkers do not.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from earwitness.arrays import F32, Array
from earwitness.dsp.columns import RATE_HZ
from earwitness.dsp.phones import PhoneModels
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.front.frontend import FrontEnd
from earwitness.pipeline.front.gate import GateModel
from earwitness.pipeline.scoring.model import Model

_CLEAR_DB = 10  # Above the noise, where a frame's level is the voice's.
_BEST_CLARITY_DB = 40
_LEAST_TALK_FRAMES, _LEAST_TALK_SHARE = 70, 0.002
_LONGEST_DELAY_FRAMES, _SLACK_FRAMES = 50, 2
_APART_DB, _LEAST_APART_FRAMES, _LEAST_APART_SHARE = 10, 20, 0.04
_FIRST_LOOK_S = 60


@cache
def _models() -> tuple[PhoneModels, GateModel]:
    groups = Model.load().groups
    return PhoneModels.from_arrays(groups["phones"]), GateModel.from_arrays(groups["gate"])


class _Channel:
    """Keeps two bytes a frame: the level, and how far clear speech stands above the noise."""

    def __init__(self, rate: int) -> None:
        phones, gate = _models()
        self._resampler = soxr.ResampleStream(rate, RATE_HZ, 1, quality="LQ")
        self._front_end = FrontEnd(RATE_HZ, phones, gate=gate)
        self._levels_db, self._clarities_db = bytearray(), bytearray()

    def hear(self, samples: F32) -> None:
        self._keep(self._front_end.push(self._resampler.resample_chunk(samples)))

    def finish(self) -> None:
        self._keep(self._front_end.flush())

    def _keep(self, frames: Frames) -> None:
        above_db = frames.energy_db - frames.noise_db
        clarity_db = np.minimum(above_db, _BEST_CLARITY_DB) * (frames.speech & (above_db >= _CLEAR_DB))
        self._levels_db += np.rint(frames.energy_db).clip(-127, 127).astype(np.int8).tobytes()
        self._clarities_db += clarity_db.astype(np.int8).tobytes()

    @property
    def level_db(self) -> Array:
        return np.frombuffer(self._levels_db, np.int8).astype(np.int16)

    @property
    def clarity_db(self) -> Array:
        return np.frombuffer(self._clarities_db, np.int8).copy()

    def talks(self) -> bool:
        return bool(np.count_nonzero(self.clarity_db) >= _LEAST_TALK_FRAMES + _LEAST_TALK_SHARE * len(self._levels_db))


def _delay_frames(first: _Channel, second: _Channel) -> int:
    """By which `second` lags: where their rises and falls agree best."""
    rises, others = (np.diff(each.level_db).clip(-6, 6).astype(np.float32) for each in (first, second))
    return int(np.correlate(np.pad(others, _LONGEST_DELAY_FRAMES), rises).argmax()) - _LONGEST_DELAY_FRAMES


def _nearby_peak(level_db: Array) -> Array:
    return np.asarray(sliding_window_view(np.pad(level_db, _SLACK_FRAMES, "edge"), 2 * _SLACK_FRAMES + 1).max(axis=1))


def _is_one_voice(first: _Channel, second: _Channel) -> bool:
    delay = _delay_frames(first, second)
    first_db, second_db = first.level_db, np.roll(second.level_db, -delay)
    in_first, in_second = first.clarity_db > 0, np.roll(second.clarity_db, -delay) > 0
    if not (in_both := in_first & in_second).any():
        return False
    second_db = second_db + int(np.median((first_db - second_db)[in_both]))
    # Noise can raise a channel above its copy of the voice, but never make it quieter.
    apart = in_first & (first_db > _nearby_peak(second_db) + _APART_DB)
    apart |= in_second & (second_db > _nearby_peak(first_db) + _APART_DB)
    return bool(apart.sum() < _LEAST_APART_FRAMES + _LEAST_APART_SHARE * min(in_first.sum(), in_second.sum()))


def _clearest_of_each_voice(channels: list[_Channel]) -> list[int]:
    ranks = [(each.clarity_db.sum(), each.level_db.sum()) for each in channels]
    best, *others = sorted(range(len(channels)), key=ranks.__getitem__, reverse=True)
    chosen = [best]
    for index in others:
        if channels[index].talks() and not any(_is_one_voice(channels[at], channels[index]) for at in chosen):
            chosen.append(index)
    return sorted(chosen)


def find_talkers(blocks: Iterable[F32], channel_count: int, rate: int) -> list[int]:
    """The index of each talker's clearest channel, or the loudest if nobody talks. Blocks are (channels, samples)."""
    channels, heard_s, next_look_s = [_Channel(rate) for _ in range(channel_count)], 0.0, _FIRST_LOOK_S
    for block in blocks:
        for channel, samples in zip(channels, block, strict=True):
            channel.hear(samples)
        heard_s += block.shape[1] / rate
        if heard_s >= next_look_s:
            next_look_s *= 2
            if len(_clearest_of_each_voice(channels)) == channel_count:
                return list(range(channel_count))
    for channel in channels:
        channel.finish()
    return _clearest_of_each_voice(channels)

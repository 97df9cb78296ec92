"""What users would run instead: a speaker embedding over clips, on one thread."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import kaldi_native_fbank
import numpy as np
import soxr

from benchmarks.run import Run
from benchmarks.speech import TEST_S, callers
from earwitness.arrays import F32
from earwitness.dsp.columns import RATE_HZ, WIDE_RATE_HZ
from earwitness.samples import as_float

_CLIPS_A_READING = 3

Result = TypeVar("Result")


class RecipePeer:
    """The usual recipe for a 3D-Speaker or WeSpeaker model: resample, Kaldi filterbanks less their mean, cosine."""

    def __init__(self, model: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, settings)
        self._bank_settings = kaldi_native_fbank.FbankOptions()
        self._bank_settings.mel_opts.num_bins = 80
        self._bank_settings.frame_opts.dither = 0

    def embed(self, samples: F32, rate: int) -> F32:
        bank = kaldi_native_fbank.OnlineFbank(self._bank_settings)
        bank.accept_waveform(WIDE_RATE_HZ, soxr.resample(samples, rate, WIDE_RATE_HZ))
        bank.input_finished()
        rows = np.stack([bank.get_frame(at) for at in range(bank.num_frames_ready)]).astype(np.float32)
        vector = self._session.run(None, {self._session.get_inputs()[0].name: (rows - rows.mean(axis=0))[None]})[0][0]
        return vector / np.linalg.norm(vector)


class PeerClock:
    """Times the peer just before and just after a measurement, so that both meet the same machine."""

    def __init__(self, run: Run) -> None:
        self._peer = run.peer and RecipePeer(run.peer)
        self._speeds: list[float] = []
        if self._peer:
            self._clips = itertools.cycle([as_float(caller.call(TEST_S)) for caller in callers(run)])
            self._peer.embed(next(self._clips), RATE_HZ)

    def beside(self, measure: Callable[[], Result]) -> Result:
        if not self._peer:
            return measure()
        before_s, result, after_s = self._cpu_s(), measure(), self._cpu_s()
        self._speeds.append(2 * _CLIPS_A_READING * TEST_S / (before_s + after_s))
        return result

    def times(self, speed: float) -> str:
        """Seconds of audio per CPU second, as a multiple of the peer's beside the last measurement."""
        return f"{speed / self._speeds[-1]:.1f}" if self._speeds else ""

    def note(self) -> str:
        """Of the readings since the last note."""
        speeds, self._speeds = self._speeds, []
        if not speeds:
            return ""
        return (
            f"The peer did {np.median(speeds):.0f} s of audio per CPU second ({min(speeds):.0f} to {max(speeds):.0f})."
        )

    def _cpu_s(self) -> float:
        began = time.thread_time()
        for _ in range(_CLIPS_A_READING):
            self._peer.embed(next(self._clips), RATE_HZ)
        return time.thread_time() - began

"""The pitch tracker against Praat's, on a clean line and on handsets."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import parselmouth

from benchmarks.run import Run
from benchmarks.speech import openings
from benchmarks.tables import Table
from earwitness.arrays import F32
from earwitness.dsp import pitch
from earwitness.dsp.columns import FRAME_S, HOP, RATE_HZ
from earwitness.dsp.phones import PhoneModels, untrained_arrays
from earwitness.lab.corpus import read_noises
from earwitness.lab.parallel import seeded
from earwitness.lab.simulation.lines import simulate
from earwitness.pipeline.front.frontend import frames_of

BLOCK_FRAMES = 25
CLIP_S = 30
LINES = {"Clean G.711 line": "clean_phone", "Random handsets and noise": "handset"}


def track_every_frame(samples: F32) -> None:
    """The tracker's own work, 250 ms at a time. Unlike the front end, this does not skip quiet frames."""
    audio = np.pad(samples, (pitch.HALF_SPAN, (BLOCK_FRAMES + 3) * HOP))
    wanted, track = np.ones(BLOCK_FRAMES, bool), pitch.new_track()
    errors = np.ones((pitch.LOOK_AHEAD_FRAMES + BLOCK_FRAMES, pitch.CANDIDATES), np.float32)
    for start in range(0, samples.size, BLOCK_FRAMES * HOP):
        errors[: pitch.LOOK_AHEAD_FRAMES] = errors[BLOCK_FRAMES:]
        pitch.period_errors(audio, pitch.HALF_SPAN + start, wanted, errors[pitch.LOOK_AHEAD_FRAMES :])
        pitch.track_periods(errors, track)


def against_praat(clips: Iterable[F32]) -> dict[str, str]:
    phones = PhoneModels.from_arrays(untrained_arrays())
    track_every_frame(np.zeros(RATE_HZ, np.float32))

    pairs, audio_s, our_cpu_s, praat_cpu_s = [], 0.0, 0.0, 0.0
    for samples in clips:
        sound = parselmouth.Sound(samples, RATE_HZ)
        began = time.process_time()
        track_every_frame(samples)
        between = time.process_time()
        praat = sound.to_pitch_ac(FRAME_S, pitch_floor=65, pitch_ceiling=400)
        praat_cpu_s += time.process_time() - between
        our_cpu_s += between - began
        audio_s += samples.size / RATE_HZ
        our_hz = np.nan_to_num(frames_of(samples, RATE_HZ, phones).pitch_hz)
        pairs.append([our_hz[(praat.xs() / FRAME_S).astype(int)], praat.selected_array["frequency"]])

    ours, theirs = np.hstack(pairs)
    both = (ours > 0) & (theirs > 0)
    differences = abs(ours[both] / theirs[both] - 1)
    return {
        "Seconds of audio": f"{audio_s:.0f}",
        "Within 20% of Praat, where both say voiced": f"{np.mean(differences <= 0.2):.1%}",
        "Median difference": f"{np.median(differences):.2%}",
        "Voiced, of the frames that Praat calls voiced": f"{np.mean(ours[theirs > 0] > 0):.1%}",
        "Voiced, of the frames that Praat calls unvoiced": f"{np.mean(ours[theirs == 0] > 0):.1%}",
        "Seconds of audio per CPU second (Praat's)": f"{audio_s / our_cpu_s:.0f} ({audio_s / praat_cpu_s:.0f})",
    }


def measure(run: Run) -> Iterator[Table]:
    speech, noises, rng = openings(run, CLIP_S), read_noises(run.noise), seeded("pitch benchmark")
    columns = [against_praat(simulate(audio, kind, rng, noises)[0] for audio in speech) for kind in LINES.values()]
    yield Table("pitch", ["", *LINES], [[title, *(column[title] for column in columns)] for title in columns[0]])

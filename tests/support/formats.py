"""One recording in every format, and under every wrong label, made by other programs."""

import io
import subprocess

import numpy as np
import soundfile

from earwitness.samples import as_int16
from support.programs import ffmpeg, require

BY_FFMPEG = {
    "24-bit.wav": "-c:a pcm_s24le",
    "32-bit.wav": "-c:a pcm_s32le",
    "float.wav": "-c:a pcm_f32le",
    "double.wav": "-c:a pcm_f64le",
    "8-bit.wav": "-c:a pcm_u8",
    "mu-law.wav": "-c:a pcm_mulaw",
    "a-law.wav": "-c:a pcm_alaw",
    "adpcm.wav": "-c:a adpcm_ima_wav",
    "gsm.WAV": "-c:a libgsm_ms",
    "a.flac": "",
    "a.mp3": "-b:a 32k",
    "a.m4a": "-b:a 32k -movflags +faststart",
    "vorbis.ogg": "-q:a 5",
    "a.opus": "-b:a 24k",
    "a.webm": "-b:a 24k",
    "a.gsm": "",
    "a.ulaw": "-f mulaw",
    "a.alaw": "-f alaw",
    "a.sln": "-f s16le",
    "a.sln16": "-ar 16000 -f s16le",
    "a.g722": "-ar 16000",
    "quieter.wav": "-af volume=-20dB",
    "offset.wav": "-af dcshift=0.1",
    "16-kHz.wav": "-ar 16000",
    "44-kHz.wav": "-ar 44100",
    "stereo.wav": "-ac 2",
}
BY_SOX = {"a.sph": "", "mu-law.sph": "-e mu-law", "a.amr": "-t amr-nb -C 7"}
FORMS = [*BY_FFMPEG, *BY_SOX]


def write_forms(source, folder):
    """Write an 8 kHz WAV file again under each name in FORMS."""
    outputs = [word for name, options in BY_FFMPEG.items() for word in (*options.split(), folder / name)]
    subprocess.run(ffmpeg("-y", "-i", source, *outputs), check=True)
    for name, options in BY_SOX.items():
        subprocess.run([require("sox"), "-V1", "-R", source, *options.split(), folder / name], check=True)


def recode(samples, sent, label):
    """The samples, sent as one of libsndfile's subtypes and decoded as another. BIG is big-endian PCM_16."""

    def layout(name):
        is_big = name == "BIG"
        return {"format": "RAW", "subtype": "PCM_16" if is_big else name, "endian": "BIG" if is_big else "LITTLE"}

    data = io.BytesIO()
    soundfile.write(data, as_int16(samples).clip(-32767), 8000, **layout(sent))
    data.seek(0)
    return soundfile.read(data, dtype=np.float32, samplerate=8000, channels=1, **layout(label))[0]


WRONG_LABELS = {
    ("ULAW", "PCM_16"): "mu-law labelled as linear",
    ("ULAW", "BIG"): "mu-law labelled as linear",
    ("ULAW", "PCM_U8"): "mu-law labelled as linear",
    ("ALAW", "PCM_16"): "A-law labelled as linear",
    ("ALAW", "ULAW"): "A-law labelled as mu-law",
    ("ULAW", "ALAW"): "mu-law labelled as A-law",
    ("PCM_16", "ULAW"): "linear PCM labelled as mu-law",
    ("BIG", "ULAW"): "linear PCM labelled as mu-law",
    ("PCM_16", "ALAW"): "linear PCM labelled as A-law",
    ("BIG", "PCM_16"): "bytes swapped",
}


def rough_copies(samples, rng):
    """The same speech under its true label: loud, faint, clipped, noisy and offset, in each of four codings."""
    unit, noise = samples / samples.std(), rng.normal(size=samples.size)
    square = np.clip(100 * unit, -1, 1)
    for rough in (
        *(gain * unit for gain in (0.003, 0.05, 0.3, 3)),
        square,
        square * 10 ** rng.uniform(-2.3, 0),
        0.05 * (unit + noise),
        0.3 * (unit + 3 * noise),
        5 * (unit + 0.3 * noise),
        0.02 * unit + rng.uniform(-0.3, 0.3),
    ):
        for coding in ("PCM_16", "ULAW", "ALAW", "PCM_U8"):
            yield recode(rough, coding, coding)

"""Synthetic voices and vowels, whose pitch and formants are known exactly."""

import numpy as np

# F1 to F4 in Hz, near the usual values for an adult man.
VOWELS_HZ = {
    "heed": (280, 2250, 2950, 3600),
    "hid": (400, 1950, 2550, 3500),
    "head": (540, 1800, 2480, 3500),
    "had": (670, 1700, 2420, 3450),
    "hod": (720, 1100, 2450, 3400),
    "hawed": (570, 860, 2420, 3350),
    "hood": (440, 1030, 2260, 3300),
    "who'd": (310, 880, 2250, 3300),
    "hud": (630, 1200, 2400, 3400),
    "heard": (480, 1350, 1700, 3300),
}
# Each speaker's formants relative to those, and pitches in Hz.
SPEAKERS = {"man": (1.0, (90, 105, 120, 135)), "woman": (1.15, (175, 195, 215, 235))}
TELEPHONE_BAND_HZ = (300, 3400)

_BANDWIDTHS_HZ = (70, 90, 130, 180, 250, 300, 350, 400)
_TRACT_RATE_HZ = 16000


def _tract(hz, formants_hz):
    """The complex gain of a cascade of resonators, with evenly spaced ones above the given formants."""
    higher_hz = formants_hz[-1] * np.array([9, 11, 13, 15]) / 7
    delay = np.exp(-2j * np.pi * hz / _TRACT_RATE_HZ)
    gain = 1 / (1 - 0.95 * delay)  # The glottis and the lips together: down 6 dB an octave.
    for centre_hz, width_hz in zip([*formants_hz, *higher_hz[higher_hz < 7800]], _BANDWIDTHS_HZ, strict=False):
        pole = np.exp(np.pi * (2j * centre_hz - width_hz) / _TRACT_RATE_HZ)
        gain = gain / ((1 - pole * delay) * (1 - pole.conjugate() * delay))
    return gain


def voice(pitch_hz, seconds=0.5, rate=8000, formants_hz=VOWELS_HZ["hud"], band_hz=(0, np.inf)):
    """A steady vowel with only the harmonics inside `band_hz`. `pitch_hz` is one number, or one for each sample."""
    pitch_hz = np.atleast_1d(np.asarray(pitch_hz, float))
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(pitch_hz, round(seconds * rate))) / rate
    samples = np.zeros(phase.size)
    for harmonic in range(1, int(0.49 * rate / pitch_hz.max()) + 1):
        if band_hz[0] <= harmonic * pitch_hz.mean() <= band_hz[1]:
            gain = _tract(harmonic * pitch_hz, formants_hz)
            samples += abs(gain) * np.cos(harmonic * phase + np.angle(gain))
    return (0.3 * samples / abs(samples).max()).astype(np.float32)


def vowels_of(speaker, rate, band_hz):
    """Every vowel at each of a speaker's pitches: samples, five frame centres in each, and each window's formants."""
    scale, pitches_hz = SPEAKERS[speaker]
    vowels = [(pitch_hz, scale * np.array(hz)) for pitch_hz in pitches_hz for hz in VOWELS_HZ.values()]
    samples = np.concatenate([voice(pitch_hz, 0.1, rate, hz, band_hz) for pitch_hz, hz in vowels])
    centres = (10 * np.arange(len(vowels))[:, None] + np.arange(3, 8)).ravel() * rate // 100
    return samples, centres, np.repeat([hz for _, hz in vowels], 2 * 5, axis=0)


def syllables(seconds=2.0, rate=8000, pitch_hz=120, seed=0):
    """Gliding vowels between short pauses, over faint hiss: enough like speech for the speech detector."""
    rng = np.random.default_rng(seed)
    parts = []
    while sum(map(len, parts)) < seconds * rate:
        size = round(rng.uniform(0.15, 0.3) * rate)
        glide_hz = pitch_hz * np.linspace(*rng.uniform(0.9, 1.1, 2), size)
        vowel = voice(glide_hz, size / rate, rate, list(VOWELS_HZ.values())[rng.integers(len(VOWELS_HZ))])
        parts += [np.zeros(round(0.1 * rate)), vowel * np.hanning(size) ** 0.5]
    samples = np.concatenate(parts)[: round(seconds * rate)]
    return (samples + rng.normal(0, 1e-4, samples.size)).astype(np.float32)

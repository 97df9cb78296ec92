"""Model-labelled phones: pocketsphinx aligns an utterance with its transcript."""

from functools import cache
from typing import Any

import numpy as np
from pocketsphinx import Decoder

from earwitness.arrays import F32, I64
from earwitness.dsp.columns import STATES_PER_CLASS
from earwitness.samples import as_int16

VOWELS = ("AA", "AE", "AH", "AO", "AW", "AY", "EH", "ER", "EY", "IH", "IY", "OW", "OY", "UH", "UW")
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
PHONES = ("SIL", *VOWELS, *_CONSONANTS.split())


@cache
def _decoder() -> Any:
    return Decoder(lm=None, bestpath=False, loglevel="FATAL")


def align(audio_16k: F32, transcript: str) -> I64 | None:
    """`3 * phone + position` for each frame, or None if a word is unknown or the audio does not fit the words."""
    decoder, pcm = _decoder(), as_int16(audio_16k).tobytes()

    def decode() -> None:
        decoder.start_utt()
        decoder.process_raw(pcm, full_utt=True)
        decoder.end_utt()

    try:
        decoder.reinit_feat()  # Forgets the last utterance's noise, so that the order of work does not matter.
        decoder.set_align_text(transcript.lower())
        decode()
        decoder.set_alignment()
        decode()
    except RuntimeError:
        return None
    labels, durations = [], [1]  # Its frames are centred about one later than ours.
    for word in decoder.get_alignment():
        for phone in word:
            index = PHONES.index(phone.name) if phone.name in PHONES else 0
            for position, state in enumerate(phone):
                labels.append(STATES_PER_CLASS * index + position)
                durations.append(state.duration)
    return np.repeat([0, *labels], durations)

import numpy as np
import pytest

from earwitness.errors import EarwitnessError, EnrolmentError, UnknownSpeakerError
from earwitness.inputs.selection import Selection
from support.speech import OWNER, OWNER_ENROL, STRANGER, samples, silence, write_wav


def test_a_name_is_extended_or_replaced_only_when_asked(verifier):
    before = verifier.store.speaker("owner")
    with pytest.raises(EnrolmentError, match="already enrolled"):
        verifier.enrol("owner", [OWNER])
    with pytest.raises(UnknownSpeakerError, match="did you mean 'owner'"):
        verifier.enrol("Owner", [OWNER], add=True)
    assert verifier.store.speaker("owner") == before
    extended = verifier.enrol("owner", [OWNER], add=True)
    assert verifier.enrol("owner", [OWNER], add=True).speech_s == extended.speech_s
    assert verifier.enrol("owner", [OWNER], replace=True).speech_s == pytest.approx(extended.speech_s - before.speech_s)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [silence(20)], "found no speech"),
        (lambda: [samples(OWNER, seconds=3)], r"only 2\.\d s of speech"),
        (lambda: [np.clip(samples(OWNER) * 100, -1, 1)], "clipped"),
        (lambda: [samples(OWNER, seconds=15), samples(STRANGER, seconds=15)], "two talkers.* at about 1[456] s"),
    ],
)
def test_unfit_audio_is_refused_with_the_reason(verifier, tmp_path, make, message):
    with pytest.raises(EnrolmentError, match=message):
        verifier.enrol("new", [write_wav(tmp_path / "a.wav", *make())])
    assert [speaker.name for speaker in verifier.speakers()] == ["owner"]


def test_another_voice_cannot_join_a_speaker(verifier):
    with pytest.raises(EnrolmentError, match="two talkers"):
        verifier.enrol("owner", [STRANGER], add=True)
    with pytest.raises(EnrolmentError, match="two talkers"):
        verifier.enrol("new", [OWNER_ENROL, STRANGER])


def test_spans_pick_one_talker_and_a_known_voice_is_pointed_out(verifier, tmp_path):
    both = write_wav(tmp_path / "a.wav", samples(OWNER, seconds=15), samples(STRANGER, seconds=15))
    assert verifier.enrol("second", [Selection(both, spans=[(15.5, 30)])]).sounds_like == []
    assert verifier.enrol("first", [Selection(both, spans=[(0, 9), (5, 15)])]).sounds_like == ["owner"]


@pytest.mark.parametrize("name", ["", " ", "a\nb", "x" * 201, 7])
def test_a_bad_name_is_refused(verifier, name):
    with pytest.raises(EarwitnessError, match="name"):
        verifier.enrol(name, [OWNER])

import asyncio

import numpy as np
import pytest
import soundfile

from earwitness.errors import DeviceError
from earwitness.inputs.capture import choose_input
from earwitness.inputs.microphone import Microphone
from support.hosts import running, source_settings, until
from support.programs import null_sink

INPUTS = [{"index": 0, "name": "HDA Intel (hw:1,0)"}, {"index": 3, "name": "USB Audio"}, {"index": 4, "name": "USB"}]


@pytest.fixture
def sink(monkeypatch):
    with null_sink() as sink:
        for name, value in sink.variables.items():
            monkeypatch.setenv(name, value)
        yield sink


def test_records_and_reopens_after_an_unplug(sink, tmp_path):
    soundfile.write(tmp_path / "tone.wav", 0.5 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000), 16000)

    async def scenario():
        async with running(type="microphone") as host:
            await until(lambda: host.legs and host.legs[0].position)
            await asyncio.to_thread(sink.play, tmp_path / "tone.wav")
            await until(lambda: np.count_nonzero(host.legs[0].samples) > host.legs[0].rate / 2)
            await asyncio.to_thread(sink.unplug)
            await host.ended()
            await asyncio.to_thread(sink.plug_in)
            await until(lambda: len(host.legs) == 2 and host.legs[1].position)
        return host.legs

    first, second = asyncio.run(scenario())
    assert (first.end, second.end) == ("device_lost", None)
    peak_hz = abs(np.fft.rfft(first.samples)).argmax() * first.rate / first.samples.size
    assert peak_hz == pytest.approx(440, abs=3)


def test_an_unknown_device_is_refused_with_the_choices(sink):
    with pytest.raises(DeviceError, match=r"no microphone matches 'Theremin'; the inputs are .*default"):
        Microphone("Theremin")


def test_without_portaudio_it_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(DeviceError, match="install libportaudio2"):
        Microphone()


@pytest.mark.parametrize(("wanted", "index"), [("3", 3), ("intel", 0), ("usb", 4), ("usb a", 3)])
def test_a_device_is_chosen_by_index_or_name(wanted, index):
    assert choose_input(INPUTS, wanted)["index"] == index


@pytest.mark.parametrize(("wanted", "fault"), [("1", "no microphone"), ("us", "more than one")])
def test_a_doubtful_choice_is_refused(wanted, fault):
    with pytest.raises(DeviceError, match=fault):
        choose_input(INPUTS, wanted)


def test_a_microphone_hears_utterances_and_forgets_sooner_than_a_call():
    both = [source_settings(type=kind) for kind in ("microphone", "rtp")]
    assert [(each.hears_utterances, each.forget_after) for each in both] == [(True, 3), (False, 60)]

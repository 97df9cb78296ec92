import io

import av
import numpy as np
import pytest
import soundfile

from earwitness_plugins.sources.common.decoder import make_decoder, parse_codec


@pytest.mark.parametrize(("name", "law"), [("ulaw", "ULAW"), ("pcma/8000", "ALAW")])
def test_every_g711_code_agrees_with_libsndfile(name, law):
    codes = bytes(range(256))
    expected, _ = soundfile.read(
        io.BytesIO(codes), format="RAW", subtype=law, samplerate=8000, channels=1, dtype="int16"
    )
    np.testing.assert_array_equal(make_decoder(parse_codec(name))(codes), expected)


@pytest.mark.parametrize("packet_ms", [10, 60, 120])
def test_stereo_opus_of_any_length_gives_mono_and_silence_markers_give_nothing(packet_ms):
    encoder = av.CodecContext.create("libopus", "w")
    encoder.sample_rate, encoder.layout, encoder.format = 48000, "stereo", "s16"
    encoder.options = {"frame_duration": str(packet_ms)}
    tone = 8000 * np.sin(2 * np.pi * 500 * np.arange(48000) / 48000)
    frame = av.AudioFrame.from_ndarray(
        np.column_stack([0 * tone, tone]).astype(np.int16).reshape(1, -1), "s16", "stereo"
    )
    frame.sample_rate = 48000
    decode = make_decoder(parse_codec("OPUS"))
    payloads = [bytes(packet) for packet in encoder.encode(frame)]
    assert [decode(marker).size for marker in (b"", payloads[0][:1])] == [0, 0]
    blocks = [decode(payload) for payload in payloads]
    assert {block.size for block in blocks} == {48 * packet_ms}
    assert np.concatenate(blocks)[-24000:].std() == pytest.approx(tone.std() / 2, rel=0.1)

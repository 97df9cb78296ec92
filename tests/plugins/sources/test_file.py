import asyncio

import numpy as np
import pytest
import soundfile

from earwitness.errors import AudioError, ConfigError
from support.hosts import running, source_settings, until

SAMPLES = np.random.default_rng(0).uniform(-0.5, 0.5, 100_000).astype(np.float32)


def play(path, **keys):
    async def scenario():
        async with running(type="file", path=path, speed=1000, **keys) as host:
            return await host.ended()

    [leg] = asyncio.run(scenario())
    return leg


def test_plays_every_sample_and_finishes(tmp_path):
    soundfile.write(tmp_path / "é b.wav", SAMPLES, 16000, "FLOAT")
    leg = play(tmp_path / "é b.wav")
    assert (leg.rate, leg.end, leg.warnings) == (16000, "finished", [])
    np.testing.assert_array_equal(leg.samples, SAMPLES)


def test_plays_one_channel(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.column_stack([SAMPLES, SAMPLES[::-1]]), 8000, "FLOAT")
    np.testing.assert_array_equal(play(tmp_path / "a.wav", channel=2).samples, SAMPLES[::-1])


def test_is_never_ahead_of_the_clock_and_stops_midway(tmp_path):
    soundfile.write(tmp_path / "a.wav", SAMPLES, 1000)

    async def scenario():
        clock = asyncio.get_running_loop().time
        began = clock()
        async with running(type="file", path=tmp_path / "a.wav", speed=2, delay=0.2) as host:
            await until(lambda: host.legs and host.legs[0].position >= 200)
        assert host.legs[0].position / 1000 <= 2 * (clock() - began - 0.2)
        assert host.legs[0].end is None

    asyncio.run(scenario())


def test_a_truncated_file_plays_with_a_warning(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, SAMPLES, 8000)
    path.write_bytes(path.read_bytes()[:100_044])
    leg = play(path)
    assert (leg.position, leg.end, [code for code, _ in leg.warnings]) == (50_000, "finished", ["truncated"])


def test_bad_samples_midway_end_the_stream_with_the_cause(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.append(SAMPLES, np.nan), 8000, "FLOAT")
    leg = play(tmp_path / "a.wav")
    [(code, message)] = leg.warnings
    assert (leg.end, code) == ("error", "bad_audio")
    assert "NaN" in message


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("Dear Sir,\n" * 50), "not an audio file"),
        (lambda path: soundfile.write(path, SAMPLES[:0], 8000), "no audio|not an audio file"),
    ],
)
def test_a_bad_file_fails_to_start(tmp_path, make, cause):
    make(tmp_path / "a.wav")
    with pytest.raises(AudioError, match=cause):
        play(tmp_path / "a.wav")


def test_speed_must_be_positive():
    with pytest.raises(ConfigError, match="speed"):
        source_settings(type="file", path="a.wav", speed=0)

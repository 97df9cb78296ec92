"""Calls as networks and exchanges really deliver them, without a socket or a clock."""

import io
from itertools import chain
from random import Random

import numpy as np
import pytest
import soundfile

from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.rtp.calls import CallTable
from earwitness_plugins.sources.rtp.joiner import Joiner
from earwitness_plugins.sources.rtp.packet import parse
from support import rtp
from support.hosts import RecordingHost, source_settings

PBX, OTHER = ("127.0.0.1", 10000), ("127.0.0.1", 10002)
AUDIO = Random(0).randbytes(160 * 100)


def expand(coded, law="ULAW"):
    """G.711 by libsndfile."""
    return soundfile.read(io.BytesIO(coded), format="RAW", subtype=law, samplerate=8000, channels=1, dtype="int16")[0]


class Tap(RecordingHost):
    def __init__(self, **keys):
        super().__init__()
        settings = source_settings(type="rtp", **keys)
        self.table = CallTable(settings, settings.payload_types, self, Joiner(), Refusals("rtp", self))

    def send(self, datagrams, sender=PBX, per_tick=5):
        for index, datagram in enumerate(datagrams, 1):
            self.table.receive(datagram, sender)
            if index % per_tick == 0:
                self.table.tick()
        return self

    def wait(self, seconds=11):
        for _ in range(round(10 * seconds)):
            self.table.tick()
        return self


def interleave(*streams):
    return list(chain.from_iterable(zip(*streams, strict=True)))


@pytest.mark.parametrize("seed", range(100))
def test_a_rough_stream_with_nothing_lost_gives_the_clean_samples(seed):
    random = Random(seed)
    sequence, timestamp = 2**16 - random.randrange(200), 2**32 - random.randrange(30_000)
    sizes = random.choice([[80], [160], [240], [1600], [80, 160, 240, 480]])
    audio, arrivals = b"", []
    for _ in range(200):
        payload = random.randbytes(random.choice(sizes))
        extras = {"csrcs": random.randrange(16), "extension": random.choice([None, 0, 3]), "padding": seed % 5}
        sent = [rtp.packet(sequence, timestamp + len(audio), payload, marker=random.random() < 0.1, **extras)]
        if random.random() < 0.05:
            sent.append(rtp.packet(sequence + 1, timestamp + len(audio), b"\x05\x8a\x00\xa0", payload_type=101))
        sequence += len(sent)
        sent += random.choice([[], [], [], sent, [rtp.sender_report()], [random.randbytes(random.randrange(40))]])
        arrivals += [(len(audio) / 8000 + random.uniform(0, min(0.25, sizes[0] / 1000)), each) for each in sent]
        audio += payload
    tap, now_s = Tap(), 0
    for arrival_s, datagram in sorted(arrivals):
        while now_s + 0.1 < arrival_s:
            now_s += 0.1
            tap.table.tick()
        tap.table.receive(datagram, PBX)
    [leg] = tap.wait().legs
    assert (leg.skips, leg.restarts, leg.warnings, leg.end) == ([], [], [], "idle")
    np.testing.assert_array_equal(leg.samples, expand(audio))


@pytest.mark.parametrize("seed", range(20))
def test_lost_audio_is_skipped_and_never_filled(seed):
    random = Random(seed)
    kept = [0, 1, *sorted(random.sample(range(2, 99), 75)), 99]
    packets = rtp.stream(AUDIO, sequence=65500, timestamp=2**32 - 8000, payload_type=8)
    [leg] = Tap().send([packets[index] for index in kept], per_tick=random.choice([5, 1000])).wait().legs
    np.testing.assert_array_equal(leg.samples, expand(AUDIO, "ALAW").reshape(-1, 160)[kept].ravel())
    assert (leg.position, leg.restarts) == (len(AUDIO), [])


def test_a_packet_in_order_does_not_wait_and_a_gap_waits_briefly():
    packets = rtp.stream(AUDIO)
    tap = Tap().send(packets[:20] + packets[21:22])
    assert tap.legs[0].position == 20 * 160
    assert tap.wait(0.4).legs[0].position == 22 * 160
    assert tap.send(packets[20:21]).counts == {"rtp_gaps": 1, "rtp_late": 1}


def test_a_long_loss_keeps_the_evidence_and_the_clock():
    packets = rtp.stream(AUDIO * 4)
    [leg] = Tap().send(packets[:50]).wait(6).send(packets[350:]).legs
    assert (leg.skips, leg.restarts, leg.position) == ([(8000, 48000)], [], 64000)


def test_suppressed_silence_and_comfort_noise_move_only_the_clock():
    noise = [rtp.packet(100 + index, 16000 + 8000 * index, b"\x40", payload_type=13) for index in range(3)]
    tap = Tap().send(rtp.stream(AUDIO) + noise)
    assert tap.legs[0].position == 32000
    [leg] = tap.send(rtp.stream(AUDIO, sequence=103, timestamp=40000)).legs
    assert (leg.position, leg.restarts, tap.counts) == (56000, [], {})
    np.testing.assert_array_equal(leg.samples, expand(AUDIO * 2))


@pytest.mark.parametrize("per_tick", [1, 5, 1000])
@pytest.mark.parametrize(
    "change",
    [
        {"ssrc": 2, "sequence": 100, "timestamp": 16000},
        {"ssrc": 2, "sequence": 777, "timestamp": 999_999},
        {"sequence": 30000, "timestamp": 5},
        {"sequence": 100, "timestamp": 2**30},
        {"sequence": 100, "timestamp": 0},
    ],
)
def test_hold_or_transfer_restarts_the_same_stream(change, per_tick):
    [leg] = Tap().send(rtp.stream(AUDIO) + rtp.stream(AUDIO[::-1], **change), per_tick=per_tick).wait().legs
    assert (leg.restarts, leg.skips) == ([len(AUDIO)], [])
    np.testing.assert_array_equal(leg.samples, expand(AUDIO + AUDIO[::-1]))


def test_a_straggler_from_the_old_ssrc_does_not_split_the_call():
    old, new = rtp.stream(AUDIO), rtp.stream(AUDIO, ssrc=2)
    [leg] = Tap().send(old[:-1] + new[:2] + old[-1:] + new[2:]).legs
    assert (leg.restarts, leg.position) == ([len(AUDIO)], 2 * len(AUDIO))


@pytest.mark.parametrize("head_start", [0, 50])
def test_two_ssrcs_at_once_from_one_sender_are_never_mixed(head_start):
    first, second = rtp.stream(AUDIO), rtp.stream(AUDIO[::-1], ssrc=2)
    both = interleave(first[head_start:], second[: 100 - head_start])
    one, two = Tap().send(first[:head_start] + both + second[100 - head_start :]).wait().legs
    np.testing.assert_array_equal(one.samples, expand(AUDIO))
    np.testing.assert_array_equal(two.samples, expand(AUDIO[::-1]))


def test_stray_packets_neither_open_nor_disturb_a_call():
    packets = rtp.stream(AUDIO)
    strays = [rtp.packet(9000, 0, bytes(160)), rtp.packet(5, 0, bytes(160), ssrc=7)]
    tap = Tap().send(packets[:50] + strays + packets[50:]).send(packets[:1] * 40, OTHER).wait()
    [leg] = tap.legs
    assert (leg.restarts, tap.counts) == ([], {"rtp_junk": 42})
    np.testing.assert_array_equal(leg.samples, expand(AUDIO))


def test_a_change_of_codec_keeps_the_stream_and_its_rate():
    tone = (8000 * np.sin(2 * np.pi * 500 * np.arange(32000) / 16000)).astype(">i2").tobytes()
    wide = rtp.stream(tone, 640, ticks=320, sequence=100, timestamp=16000, payload_type=118)
    [leg] = Tap().send(rtp.stream(AUDIO) + wide).legs
    assert (leg.rate, leg.skips, leg.restarts) == (8000, [], [])
    assert leg.position == pytest.approx(32000, abs=1000)
    assert abs(np.fft.rfft(leg.samples[-8000:])).argmax() == 500


@pytest.mark.parametrize(
    ("payload_type", "declared", "rate", "layout"),
    [
        (10, {}, 8000, ">"),
        (11, {}, 8000, ">"),
        (118, {}, 16000, ">"),
        (96, {96: "slin48"}, 48000, ">"),
        (118, {118: "L16LE/16000"}, 16000, "<"),
    ],
)
def test_asterisks_linear_audio(payload_type, declared, rate, layout):
    samples = np.random.default_rng(0).integers(-32768, 32768, rate)
    coded = samples.astype(f"{layout}i2").tobytes()
    packets = rtp.stream(coded, rate // 25, ticks=rate // 50, payload_type=payload_type)
    [leg] = Tap(payload_types=declared).send(packets).legs
    assert (leg.rate, leg.skips) == (rate, [])
    np.testing.assert_array_equal(leg.samples, samples)


def test_stereo_is_averaged():
    coded = np.tile([100, 300], 4410).astype(">i2").tobytes()
    [leg] = Tap().send(rtp.stream(coded, 1764, ticks=441, payload_type=10)).wait().legs
    assert (leg.rate, leg.skips, leg.samples.tolist()) == (44100, [], [200] * 4410)


def test_an_unknown_payload_type_says_how_to_declare_it(caplog):
    tap = Tap().send(rtp.stream(AUDIO, payload_type=96)).wait()
    assert (tap.legs, tap.counts) == ([], {"rtp_unknown_type": 100})
    assert caplog.text.count("payload_types: {96:") == 1


def test_undecodable_packets_are_lost_audio_with_one_warning():
    packets = rtp.stream(AUDIO, 640, ticks=320, payload_type=118)
    packets[20], packets[21] = packets[20][:-1], rtp.packet(21, 21 * 320, bytes(50), payload_type=96)
    tap = Tap().send(packets)
    assert (tap.legs[0].skips, [code for code, _ in tap.legs[0].warnings]) == ([(6400, 640)], ["bad_audio"])
    assert tap.counts == {"rtp_undecodable": 1, "rtp_unknown_type": 1}


def test_calls_past_the_limit_wait_for_a_free_place(caplog):
    tap = Tap(max_streams=1).send(rtp.stream(AUDIO)).send(rtp.stream(AUDIO), OTHER).wait()
    assert (len(tap.legs), tap.counts) == (1, {"rtp_over_limit": 100})
    assert "`max_streams` is 1" in caplog.text
    assert len(tap.send(rtp.stream(AUDIO), OTHER).legs) == 2


def test_a_call_ends_after_its_idle_time():
    tap = Tap(idle_after=2).send(rtp.stream(AUDIO))
    assert tap.wait(1.8).legs[0].end is None
    assert tap.wait(0.3).legs[0].end == "idle"


def test_wild_timestamps_cannot_run_the_clock_away():
    [leg] = Tap().send(rtp.stream(AUDIO, ticks=8000 * 100)).legs
    assert leg.position < 8000 * 310


@pytest.mark.parametrize("fields", [{"csrcs": 2}, {"extension": 1}, {"csrcs": 1, "extension": 2}])
def test_a_header_cut_anywhere_is_junk(fields):
    header = rtp.packet(1, 2, b"", **fields)
    assert parse(header) == (1, 1, 2, 0, b"")
    assert not any(parse(header[:size]) for size in range(len(header)))


@pytest.mark.parametrize("seed", range(20))
def test_a_mangled_stream_harms_no_other(seed):
    random, tap = Random(seed), Tap()
    for index, clean in enumerate(rtp.stream(AUDIO)):
        payload_type = random.choice([0, 3, 8, 9, 10, 11, 13, 18, 96, 101, 107, 118])
        payload = random.randbytes(random.choice([0, 1, 2, 20, 22, 33, 160, 320]))
        mangled = bytearray(rtp.packet(index, 160 * index, payload, payload_type=payload_type))
        mangled[random.randrange(len(mangled))] = random.randrange(256)
        tap.send([bytes(mangled)], OTHER).send([clean], per_tick=1)
    [leg] = [leg for leg in tap.wait().legs if leg.meta["sender"] == "127.0.0.1:10000"]
    np.testing.assert_array_equal(leg.samples, expand(AUDIO))
    assert all(leg.end == "idle" for leg in tap.legs)


def test_a_call_that_the_daemon_ended_is_not_decoded_and_opens_no_second_stream(monkeypatch):
    decoded = []

    def decode(payload):
        decoded.append(payload)
        return expand(payload)

    monkeypatch.setattr("earwitness_plugins.sources.rtp.playout.make_decoder", lambda _: decode)
    datagrams = [rtp.packet(index, 160 * index, AUDIO[:160]) for index in range(100)]
    tap = Tap().send(datagrams[:20])
    tap.legs[0].close("overloaded")
    tap.send(datagrams[20:])
    assert (len(decoded), len(tap.legs)) == (20, 1)

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

from earwitness.config import SinkSettings
from earwitness.errors import ConfigError
from earwitness.service import outlet as outlets
from earwitness.service.sink import Sink
from support.brokers import eventually
from support.outlets import configured, decision, running


class Recorder(Sink):
    def __init__(self, before_send=lambda event: None, **keys):
        super().__init__(SinkSettings(type="test", **keys))
        self.before_send, self.is_up, self.numbers, self.open_count = before_send, True, [], 0

    async def connect(self):
        self.open_count += 1
        if not self.is_up:
            raise ConnectionRefusedError("down")

    async def send(self, event):
        self.before_send(event)
        self.numbers.append(event.seq)

    async def flush(self): ...

    async def close(self):
        self.open_count -= 1


def test_a_dead_sink_keeps_the_newest_events_that_are_still_fresh(caplog):
    sink = Recorder(backlog=10)
    sink.is_up = False
    with running(sink) as (publish, outlet):
        publish(decision(-1, time=time.time() - 31))
        eventually(lambda: outlet.dropped_count == 1)
        publish(*(decision(seq) for seq in range(100)))
        eventually(lambda: outlet.dropped_count == 91)
        sink.is_up = True
        eventually(lambda: outlet.sent_count)
    assert (sink.numbers, sink.open_count) == (list(range(90, 100)), 0)
    assert caplog.text.count("will keep trying: down") == 1


def test_a_sink_that_raises_loses_that_event_and_one_that_blocks_holds_up_no_other():
    release = threading.Event()
    faulty, stuck, sound = Recorder(lambda event: 1 / event.seq), Recorder(lambda event: release.wait()), Recorder()
    with running(faulty, stuck, sound) as (publish, faulty_outlet, _, sound_outlet):
        publish(*(decision(seq) for seq in range(-2, 3)))
        eventually(lambda: (faulty_outlet.sent_count, sound_outlet.sent_count) == (4, 5))
        assert (faulty.numbers, faulty_outlet.dropped_count, stuck.numbers) == ([-2, -1, 1, 2], 1, [])
        release.set()
    assert stuck.numbers == sound.numbers


def test_the_last_events_leave_even_if_the_sink_is_in_the_middle_of_a_batch():
    is_sending, release = threading.Event(), threading.Event()
    sink = Recorder(lambda event: (is_sending.set(), release.wait()))
    with running(sink) as (publish, _):
        publish(decision(0))
        assert is_sending.wait(30)
        publish(decision(1))
        threading.Timer(0.1, release.set).start()
    assert sink.numbers == [0, 1]


def test_a_slow_sink_works_through_a_long_backlog_and_gets_nothing_twice(monkeypatch):
    class Distant(Recorder):
        async def send(self, event):
            clock.now += outlets.PATIENCE_S / 100
            await asyncio.sleep(0)
            await super().send(event)

    clock, monotonic = SimpleNamespace(now=0), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + clock.now)
    with running(sink := Distant()) as (publish, outlet):
        publish(*map(decision, range(300)))
        eventually(lambda: outlet.sent_count == 300, within_s=100)
    assert sink.numbers == list(range(300))


def test_a_sink_that_blocks_is_not_reported_as_working(monkeypatch):
    release = threading.Event()
    with running(Recorder(lambda event: release.wait())) as (publish, outlet):
        eventually(lambda: outlet.describe()["connected"])
        with monkeypatch.context() as patch:
            patch.setattr(outlets, "PATIENCE_S", 0.05)
            publish(decision())
            eventually(lambda: not outlet.describe()["connected"])
        release.set()
        eventually(lambda: outlet.describe()["connected"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "mqqt"}, "no sink called 'mqqt'"),
        ({"type": "nats", "events": ["decisions"]}, "no event type 'decisions'"),
        ({"type": "nats", "url": "nats://ear:barley@localhost"}, "keys of their own"),
        ({"type": "nats", "url": "localhost:4222"}, "expected nats://"),
        ({"type": "nats", "subject": "a.>"}, "subject"),
        ({"type": "nats", "password_file": "missing"}, "cannot read"),
        ({"type": "mqtt", "url": "mqtt://localhost:99999"}, "url"),
        ({"type": "mqtt", "topic": "a/#"}, "topic"),
        ({"type": "mqtt", "ca_file": "a.pem"}, "mqtts://"),
        ({"type": "mqtt", "password": "barley"}, "user"),
    ],
)
def test_a_bad_entry_is_refused_without_its_password(keys, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        configured(**keys)
    assert "barley" not in str(refusal.value)

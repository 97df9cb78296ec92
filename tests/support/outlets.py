"""Sinks behind a real publisher, with no daemon."""

from contextlib import contextmanager

import zmq

from earwitness.config import make_config
from earwitness.pipeline import events
from earwitness.service.outlet import Outlet, make_sink
from earwitness.service.sockets.publisher import Publisher


def configured(**keys):
    return make_sink(make_config({"sinks": [keys]}).sinks[0])


@contextmanager
def running(*sinks):
    """The function that publishes events, and then each sink's outlet."""
    context = zmq.Context()
    publisher = Publisher(context)
    outlets = [Outlet(sink, publisher) for sink in sinks]
    try:
        yield (lambda *published: publisher.publish(published)), *outlets
    finally:
        for outlet in outlets:
            outlet.stop()
        context.destroy()


def start(stream="a-1", source="rtp", **meta):
    return events.Start(stream=stream, seq=0, t=0, source=source, rate=8000, meta=meta)


def decision(seq=0, state="accepted", speaker="Zoë\n", stream="a-1", **keys):
    return events.Decision(stream=stream, seq=seq, t=1.5, speaker=speaker, state=state, llr=5.5, reason=None, **keys)


def end(stream="a-1"):
    return events.End(
        stream=stream, seq=0, t=2, reason="finished", speaker="Zoë\n", state="accepted", llr=1, speech_s=2
    )


def heartbeat():
    return events.Heartbeat(stream="", seq=0, t=1, run="a")

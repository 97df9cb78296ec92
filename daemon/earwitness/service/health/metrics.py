"""Prometheus metrics. They are read from the daemon's own state at each scrape, and name no speaker or caller."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import prometheus_client as prometheus
import zmq
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from earwitness.config import Config
from earwitness.errors import DaemonError
from earwitness.pipeline.events import EndReason, Outcome, State, WarningCode
from earwitness.service.health.vitals import VERSION, Vitals
from earwitness.service.sockets.publisher import Publisher, waiting_events

_GATHER_S = 0.2
_LAG_BUCKETS_S = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_LABELLED_EVENTS: dict[str, tuple[str, str, Any]] = {
    "decision": ("state", "Changes of state.", State),
    "end": ("reason", "Streams that ended or were refused.", EndReason),
    "warning": ("code", "Warnings on streams.", WarningCode),
    "enrolment": ("outcome", "Steps of enrolments from live streams.", Outcome),
}


@contextmanager
def exposed(config: Config, registry: prometheus.CollectorRegistry) -> Iterator[None]:
    """Answer scrapes, from threads of their own."""
    assert config.metrics_port is not None
    try:
        server, _ = prometheus.start_http_server(config.metrics_port, str(config.metrics_host), registry)
    except OSError as error:
        where = f"port {config.metrics_port} of {config.metrics_host}"
        raise DaemonError(f"cannot serve metrics on {where}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class Metrics(Collector):
    def __init__(self, publisher: Publisher, read_vitals: Callable[[], Vitals]) -> None:
        self._read_vitals = read_vitals
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)
        self._lag = prometheus.Histogram(
            "earwitness_loop_lag_seconds", "How late a timer fires.", buckets=_LAG_BUCKETS_S, registry=registry
        )
        self._changes = prometheus.Counter("earwitness_changes", "New voices on streams.", registry=registry)
        self._counters = {}
        for name, (key, meaning, values) in _LABELLED_EVENTS.items():
            self._counters[name] = counter = prometheus.Counter(
                f"earwitness_{name}s", meaning, [key], registry=registry
            )
            for value in get_args(values):  # A series that began at 1 would hide its first event from rate().
                counter.labels(value)
        self._subscriber: zmq.Socket[bytes] = publisher.subscriber([*_LABELLED_EVENTS, "change"])

    async def follow(self) -> None:
        """Count the rare events as a subscriber, so that publishing costs no more for it."""
        loop = asyncio.get_running_loop()
        while True:
            due = loop.time() + _GATHER_S
            await asyncio.sleep(_GATHER_S)
            self._lag.observe(max(loop.time() - due, 0))
            for event in waiting_events(self._subscriber):
                if event.type == "change":
                    self._changes.inc()
                else:
                    self._counters[event.type].labels(getattr(event, _LABELLED_EVENTS[event.type][0])).inc()

    def collect(self) -> Iterator[Metric]:
        vitals = self._read_vitals()
        about = {"version": VERSION, "model": vitals.model}
        yield InfoMetricFamily("earwitness", "The release and the model.", about)
        yield GaugeMetricFamily("earwitness_streams", "Open streams.", vitals.stream_count)
        yield GaugeMetricFamily(
            "earwitness_waiting_claims", "Claims whose calls have not come.", vitals.waiting_claim_count
        )
        yield GaugeMetricFamily("earwitness_load_ratio", "The load that is held to max_load.", vitals.load)
        yield GaugeMetricFamily("earwitness_store_up", "1 while the store answers.", vitals.is_store_up)
        yield CounterMetricFamily("earwitness_audio_seconds", "Audio taken in.", vitals.audio_s)
        yield _labelled(
            GaugeMetricFamily("earwitness_busy_ratio", "Share of the last second at work.", labels=["part"]),
            [([part], share) for part, share in vitals.busy.items()],
        )
        yield _labelled(
            CounterMetricFamily("earwitness_occurrences", "The counters of the status request.", labels=["name"]),
            [([name], count) for name, count in vitals.counters.items()],
        )
        sinks = [([str(at), sink["type"]], sink) for at, sink in enumerate(vitals.sinks)]
        for family, key, meaning in (
            (GaugeMetricFamily, "connected", "1 while the sink works."),
            (GaugeMetricFamily, "queued", "Events that wait for the sink."),
            (CounterMetricFamily, "sent", "Events that the sink delivered."),
            (CounterMetricFamily, "dropped", "Events that the sink lost."),
        ):
            metric = family(f"earwitness_sink_{key}", meaning, labels=["sink", "type"])
            yield _labelled(metric, [(labels, state[key]) for labels, state in sinks])


def _labelled(family: GaugeMetricFamily | CounterMetricFamily, rows: Sequence[tuple[list[str], float]]) -> Metric:
    for labels, value in rows:
        family.add_metric(labels, value)
    return family

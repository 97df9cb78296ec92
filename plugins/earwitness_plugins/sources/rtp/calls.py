"""Which call a datagram belongs to, and when calls begin and end. No I/O: the caller brings datagrams and ticks.

A run of packets that fits no call is first held on probation. That keeps junk from opening streams, lets the first
packets arrive in any order, and shows whether a sender's new SSRC replaces its old one or runs beside it.
"""

import math
from dataclasses import dataclass, field
from statistics import median_low
from typing import TYPE_CHECKING

from earwitness.pipeline.events import EndReason, Meta
from earwitness.service.source import Host
from earwitness_plugins.sources.common.decoder import Codec
from earwitness_plugins.sources.common.listener import ListenerSettings, Sender, join_address
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.rtp.order import REACH, Reorderer
from earwitness_plugins.sources.rtp.packet import Packet, PayloadTypes, format_of, is_rtcp, parse, sequence_step
from earwitness_plugins.sources.rtp.playout import Playout, describe_unknown_type

if TYPE_CHECKING:
    from earwitness_plugins.sources.rtp.joiner import Joiner

TICK_S = 0.1
"""Time is counted in ticks, so a daemon that was held up does not mistake its own delay for the network's."""
PROBATION_PACKETS = 16
_WAIT_TICKS = 3  # For a missing packet, on probation, and for a lane to fill.
_LONE_PACKET_TICKS = 10
_LONGEST_LOSS_PACKETS = 3000  # RFC 3550, appendix A.1.
_SPARE_CANDIDATES = 64

_Key = tuple[Sender, int]


class _Call:
    """Its lane holds the packets that follow what `order` and `playout` have seen. `release` before using either."""

    __slots__ = ("heard_tick", "lane", "order", "playout", "shares_sender", "unsettled_ticks")

    def __init__(self, playout: Playout, order: Reorderer, joiner: "Joiner", shares_sender: bool) -> None:
        self.playout, self.order, self.shares_sender = playout, order, shares_sender
        self.lane = joiner.new_lane(self._pass_block)
        self.heard_tick = 0
        self.unsettled_ticks = 0  # Since nothing was held, in the lane or for reordering.

    def join(self) -> None:
        if not self.order.is_waiting:
            self.unsettled_ticks = 0
            self.playout.prepare(self.lane, self.order.expected)

    def release(self) -> None:
        payload, next_sequence = self.lane.take()
        if payload:
            self.order.expected = next_sequence
            self.playout.play_joined(payload)

    def _pass_block(self) -> None:
        self.release()
        self.join()


@dataclass(slots=True)
class _Candidate:
    first_tick: int
    packets: list[Packet] = field(default_factory=list)
    moments: list[int] = field(default_factory=list)

    def run(self) -> list[Packet]:
        """The packets whose sequence numbers belong together, in order and once each."""
        by_step = {sequence_step(packet[1], self.packets[0][1]): packet for packet in self.packets}
        middle = median_low(by_step)
        return [by_step[step] for step in sorted(by_step) if abs(step - middle) <= REACH // 2]


class CallTable:
    def __init__(
        self, settings: ListenerSettings, declared: PayloadTypes, host: Host, joiner: "Joiner", refusals: Refusals
    ) -> None:
        self._settings, self._declared, self._host = settings, declared, host
        self._joiner, self._refusals = joiner, refusals
        self._calls: dict[_Key, _Call] = {}
        self._candidates: dict[_Key, _Candidate] = {}
        self._tick = 0
        self._tick_moment = self._next_moment()
        self.has_news = False
        """Set at a tick if a call has sent anything."""

    def receive(self, datagram: bytes, sender: Sender) -> None:
        """Take a datagram that no lane has joined."""
        packet = parse(datagram)
        if packet is None:
            self._host.count("rtcp" if is_rtcp(datagram) else "rtp_junk")
            return
        key = sender, packet[0]
        if call := self._calls.get(key):
            call.release()
            if call.order.push(packet, self._tick):
                call.lane.heard = self._joiner.moment
                call.lane.follow()
                call.join()
                return
        self._put_on_probation(key, packet)

    def tick(self) -> None:
        """Call every `TICK_S`."""
        last_tick, last_moment = self._tick, self._tick_moment
        self._tick, self._tick_moment = last_tick + 1, self._next_moment()
        if self._candidates:
            self._settle_overdue()
        idle_tick, idle_keys = self._tick - self._settings.idle_after / TICK_S, []
        for key, call in self._calls.items():
            if call.lane.heard >= last_moment:
                call.heard_tick, self.has_news = last_tick, True
            elif call.heard_tick < idle_tick:
                idle_keys.append(key)
            call.playout.pass_time(TICK_S)
            call.unsettled_ticks += 1
            if call.unsettled_ticks > _WAIT_TICKS:  # The sender has paused, or a packet is missing.
                call.release()
                call.order.give_up(last_tick - _WAIT_TICKS)
        for key in idle_keys:
            self._end(key, "idle")

    def time_to_block_s(self) -> float:
        """How much audio can come before any call has something to play. Infinite if there are no calls."""
        soonest_s = 0 if self._candidates else math.inf
        for call in self._calls.values():
            if call.heard_tick < self._tick - 1:  # It may carry on at any time, with a gap that completes a block.
                return 0
            soonest_s = min(soonest_s, call.lane.missing_ticks / call.playout.codec.clock_hz)
        return soonest_s

    def flush(self) -> None:
        """Play all that the calls still hold."""
        for call in self._calls.values():
            call.release()
            call.order.give_up(self._tick)

    def end_calls(self, reason: EndReason) -> None:
        self.flush()
        self._candidates.clear()
        for key in list(self._calls):
            self._end(key, reason)

    def _end(self, key: _Key, reason: EndReason) -> None:
        call = self._calls.pop(key)
        call.lane.close()
        call.playout.leg.close(reason)

    def _next_moment(self) -> int:
        self._joiner.moment += 1
        return self._joiner.moment

    def _settle_overdue(self) -> None:
        for key, candidate in list(self._candidates.items()):
            age = self._tick - candidate.first_tick
            if age > _LONE_PACKET_TICKS or (age > _WAIT_TICKS and len(candidate.run()) > 1):
                self._settle(key)

    def _put_on_probation(self, key: _Key, packet: Packet) -> None:
        candidate = self._candidates.get(key)
        if candidate is None:
            if not self._settings.admits(key[0][0]):
                self._refuse(key, [packet], "not_allowed", "`allow` does not list it")
                return
            if len(self._candidates) >= self._settings.max_streams + _SPARE_CANDIDATES:
                self._settle(next(iter(self._candidates)))
            candidate = self._candidates[key] = _Candidate(self._tick)
        candidate.packets.append(packet)
        candidate.moments.append(self._next_moment())
        if len(candidate.packets) >= PROBATION_PACKETS:
            self._settle(key)

    def _settle(self, key: _Key) -> None:
        candidate = self._candidates.pop(key)
        run = candidate.run()
        formats = [format_of(packet, self._declared) for packet in run]
        codec = next((found for found in formats if isinstance(found, Codec)), None)
        siblings = [other for other in self._calls if other[0] == key[0]]
        former_key = (
            key if key in self._calls else next((k for k in siblings if not self._calls[k].shares_sender), None)
        )
        # Only the second half of the probation counts, because the old run's last packets may come late.
        midway = candidate.moments[len(candidate.moments) // 2]
        replaces = former_key is not None and self._calls[former_key].lane.heard < midway

        call = None
        if len(run) < 2 or (former_key == key and not replaces):
            for _ in candidate.packets:
                self._host.count("rtp_junk")
        elif former_key is not None and replaces and (codec or former_key == key):
            call = self._resume(former_key, key, run[0][1])
        elif codec:
            call = self._open(key, codec, run, siblings)
        elif None in formats:
            self._refuse(key, run, "unknown_type", describe_unknown_type(run[formats.index(None)][3]))
        if call is not None:
            call.heard_tick, call.lane.heard = self._tick, candidate.moments[-1]
            for packet in run:
                call.order.push(packet, self._tick)

    def _resume(self, former_key: _Key, key: _Key, first: int) -> _Call:
        """Carry a call on after a long loss, or after hold or transfer gave it a new SSRC or new sequence numbers."""
        call = self._calls[key] = self._calls.pop(former_key)
        call.release()
        call.order.give_up(self._tick)
        if key == former_key and 0 <= sequence_step(first, call.order.expected) < _LONGEST_LOSS_PACKETS:
            self._host.count("rtp_gaps")
        else:
            call.playout.restart()
        call.order.expected = first
        return call

    def _open(self, key: _Key, codec: Codec, run: list[Packet], siblings: list[_Key]) -> _Call | None:
        if len(self._calls) >= self._settings.max_streams:
            self._refuse(key, run, "over_limit", f"`max_streams` is {self._settings.max_streams}")
            return None
        meta: Meta = {"ssrc": key[1], "sender": join_address(*key[0][:2]), "codec": str(codec)}
        for sibling in siblings:
            self._calls[sibling].shares_sender = True
        playout = Playout(self._host.open(codec.rate, meta), codec, self._declared, self._host.count)
        order = Reorderer(run[0][1], playout.play, self._host.count)
        call = self._calls[key] = _Call(playout, order, self._joiner, shares_sender=bool(siblings))
        return call

    def _refuse(self, key: _Key, packets: list[Packet], kind: str, cause: str) -> None:
        for _ in packets:
            self._refusals.note(kind, key[0], cause)

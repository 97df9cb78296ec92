"""Putting one sender's packets back in order. A packet that is in order never waits."""

from collections.abc import Callable

from earwitness_plugins.sources.rtp.packet import Packet, sequence_step

REACH = 100
"""A sequence number further than this from the expected one is not part of the same run."""
MOST_HELD = 32


class Reorderer:
    def __init__(self, first: int, play: Callable[[Packet], None], count: Callable[[str], None]) -> None:
        self.expected = first
        self._play, self._count = play, count
        self._held: dict[int, tuple[int, Packet]] = {}  # By sequence number, oldest first, with the tick of arrival.

    @property
    def is_waiting(self) -> bool:
        return bool(self._held)

    def push(self, packet: Packet, tick: int) -> bool:
        """False, and nothing done, if the packet is out of reach."""
        sequence = packet[1]
        if sequence == self.expected:
            self.expected = (sequence + 1) & 0xFFFF
            self._play(packet)
            if self._held:
                self._play_held()
            return True
        step = sequence_step(sequence, self.expected)
        if abs(step) > REACH:
            return False
        if step < 0 or sequence in self._held:
            self._count("rtp_late")
        else:
            self._held[sequence] = tick, packet
            if len(self._held) > MOST_HELD:
                self._pass_gap()
        return True

    def give_up(self, tick: int) -> None:
        """Play the packets that have been held since `tick` or before. What they wait for is lost."""
        while self._held and next(iter(self._held.values()))[0] <= tick:
            self._pass_gap()

    def _pass_gap(self) -> None:
        self._count("rtp_gaps")
        self.expected = min(self._held, key=lambda sequence: sequence_step(sequence, self.expected))
        self._play_held()

    def _play_held(self) -> None:
        while entry := self._held.pop(self.expected, None):
            self.expected = (self.expected + 1) & 0xFFFF
            self._play(entry[1])

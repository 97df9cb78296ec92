"""Calls to a real daemon, in which the bundled owner talks."""

import socket
import threading
import uuid
from functools import cache

import numpy as np

from earwitness.samples import as_int16
from support import peers, rtp, speech

_PACKET_SAMPLES, _PACKET_S = 160, 0.02


@cache
def _frames():
    samples = as_int16(speech.samples(speech.OWNER))
    return samples[: samples.size // _PACKET_SAMPLES * _PACKET_SAMPLES].reshape(-1, _PACKET_SAMPLES)


@cache
def _g711(index):
    return abs(_frames()[index][:, None] - peers.mu_law(bytes(range(256)))).argmin(axis=1).astype(np.uint8).tobytes()


class _Call:
    """Talks, at `speed` times real time, until it is hung up or cut off."""

    def __init__(self, connection, speed):
        self._connection, self._speed, self._hung_up = connection, speed, threading.Event()
        self.was_cut_off = False
        self._thread = threading.Thread(target=self._talk, daemon=True)
        self._thread.start()

    def _talk(self):
        index = 0
        while not self._hung_up.wait(5 * _PACKET_S / self._speed):
            try:
                for _ in range(5):
                    self._connection.sendall(self._message(index, index % len(_frames())))
                    index += 1
            except OSError:
                self.was_cut_off = True
                return

    def hang_up(self):
        self._hung_up.set()
        self._thread.join()
        self._connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()


class AudioSocketCall(_Call):
    def __init__(self, port, call_id=None, speed=2):
        self.id = call_id or str(uuid.uuid4())
        connection = socket.create_connection(("127.0.0.1", port), timeout=30)
        connection.sendall(peers.audiosocket_hello(self.id))
        super().__init__(connection, speed)

    def _message(self, _index, frame):
        return peers.audiosocket(0x10, _frames()[frame].tobytes())


class RtpCall(_Call):
    def __init__(self, port, speed=1):
        connection = socket.socket(type=socket.SOCK_DGRAM)
        connection.connect(("127.0.0.1", port))
        self.sender = "{}:{}".format(*connection.getsockname())
        super().__init__(connection, speed)

    def _message(self, index, frame):
        return rtp.packet(index, index * _PACKET_SAMPLES, _g711(frame))

"""The client's end of a stream of audio pushed into the daemon."""

from typing import Any, Self

import msgpack
import numpy as np
import zmq

from earwitness.arrays import Array
from earwitness.errors import DaemonError, StreamError
from earwitness.pipeline.events import WIRE_VERSION, Meta
from earwitness.samples import as_float

LONGEST_MESSAGE_S = 0.5
WINDOW_S = 1.0
"""Of audio sent before waiting for the daemon to catch up. It is well within what a stream may hold back."""


class PushedStream:
    """Made by `Client.open`. Its events reach subscribers under the stream id `id`."""

    def __init__(
        self, socket: "zmq.Socket[bytes]", endpoint: str, timeout_s: float, rate: int, claim: str | None, meta: Meta
    ) -> None:
        self._socket, self._endpoint, self._rate = socket, endpoint, rate
        socket.sndtimeo = socket.rcvtimeo = round(timeout_s * 1000)
        opened = self._exchange({"op": "open", "v": WIRE_VERSION, "rate": rate, "claim": claim, "meta": meta})
        self.id: str = opened["result"]
        self._block_samples: int = opened["wanted"]
        self._unsent: list[Array] = []
        self._fed_count = self._unconfirmed_count = 0

    def feed(self, samples: Array) -> None:
        """Take mono int16, or float32 in [-1, 1], of any length. Blocks while the daemon is behind.

        Samples that complete none of the stream's blocks can cause no event, and so wait here for those that do.
        """
        self._check_open()
        samples, floats = np.asarray(samples), as_float(samples)
        valid = samples.astype("<i2") if samples.dtype == np.int16 else floats.astype("<f4")
        if self._unsent and self._unsent[0].dtype != valid.dtype:
            self._send_audio()
        completes_block = valid.size >= self._samples_wanted
        self._fed_count += valid.size
        if valid.size:
            self._unsent.append(valid)
        if completes_block:
            self._send_audio()

    def close(self) -> None:
        """Returns once all the audio is scored. Closing it again does nothing."""
        if not self._socket.closed:
            self._send_audio()
            self._exchange({"op": "close"})
            self._socket.close()

    @property
    def _samples_wanted(self) -> int:
        return self._block_samples - self._fed_count % self._block_samples

    def _send_audio(self) -> None:
        if not self._unsent:
            return
        samples, self._unsent = np.concatenate(self._unsent), []
        step = int(self._rate * LONGEST_MESSAGE_S)
        for first in range(0, samples.size, step):
            piece = samples[first : first + step]
            self._exchange({"op": "feed", samples.dtype.name: piece.tobytes()})
            self._unconfirmed_count += piece.size
            if self._unconfirmed_count >= self._rate * WINDOW_S:
                self._sync(self._fed_count - samples.size + first + piece.size)

    def _sync(self, sent_count: int) -> None:
        self._unconfirmed_count = 0
        if (sent_count + self._exchange({"op": "sync"})["wanted"]) % self._block_samples:
            self._block_samples = 1  # The blocks are not all of one length, so nothing more is kept back.

    def _check_open(self) -> None:
        if self._socket.closed:
            raise StreamError("the stream is closed; open another")

    def _exchange(self, message: dict[str, Any]) -> Any:
        try:
            self._socket.send(msgpack.packb(message))
            reply = {"ok": True, "result": None} if message["op"] == "feed" else msgpack.unpackb(self._socket.recv())
        except zmq.Again:
            cause = f"no answer from {self._endpoint}; is `earwitness serve` running, with a `push` source?"
            reply = {"ok": False, "error": cause}
        if not reply["ok"]:
            self._socket.close()
            raise DaemonError(reply["error"])
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

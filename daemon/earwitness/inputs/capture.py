"""The child process behind `Microphone`: `python -m earwitness.inputs.capture [DEVICE]`.

Standard output carries msgpack. First comes `{name, rate}` or `{error}`, then `[position, samples]` for each block:
float32 bytes, and the count of samples before them, lost ones included.
"""

import os
import queue
import sys
from contextlib import suppress
from typing import Any

import msgpack

from earwitness.errors import DeviceError

BLOCK_S = 0.02
BACKLOG_S = 10
STALL_S = 3  # PortAudio has no unplug event; the callbacks just stop. An idle PulseAudio source takes 2 s to wake.


def _load_portaudio() -> Any:
    try:
        import sounddevice
    except OSError:
        raise DeviceError(
            "the microphone needs PortAudio; install libportaudio2 (Debian, Ubuntu) or portaudio (Fedora, Arch)"
        ) from None
    return sounddevice


def choose_input(inputs: list[dict[str, Any]], wanted: str) -> dict[str, Any]:
    """The input with that index or name, or else the only one whose name contains it, in any letter case."""
    text = wanted.casefold()
    exact = [entry for entry in inputs if text in (str(entry["index"]), entry["name"].casefold())]
    # A stale index must not match the digit in a name like "hw:1,0".
    matches = exact if exact or text.isdigit() else [entry for entry in inputs if text in entry["name"].casefold()]
    if len(matches) == 1:
        return matches[0]
    listing = ", ".join(f"{entry['index']} {entry['name']!r}" for entry in inputs)
    raise DeviceError(f"{'more than one' if matches else 'no'} microphone matches {wanted!r}; the inputs are {listing}")


def _send(message: object) -> None:
    sys.stdout.buffer.write(msgpack.packb(message))
    sys.stdout.buffer.flush()


def _record(wanted: str | None) -> None:
    sounddevice = _load_portaudio()
    inputs = [entry for entry in sounddevice.query_devices() if entry["max_input_channels"] > 0]
    if not inputs:
        raise DeviceError("no microphone was found; plug one in, and check that this user may record from it")
    device = choose_input(inputs, wanted or str(max(sounddevice.default.device[0], inputs[0]["index"])))
    rate = round(device["default_samplerate"])
    blocks: queue.Queue[tuple[int, bytes]] = queue.Queue(round(BACKLOG_S / BLOCK_S))
    position = 0

    def on_block(samples: Any, sample_count: int, _time: Any, status: Any) -> None:
        nonlocal position
        if status.input_overflow:
            position += sample_count  # PortAudio does not say how much it dropped, so call it one block.
        with suppress(queue.Full):
            blocks.put_nowait((position, bytes(samples)))
        position += sample_count

    try:
        stream = sounddevice.RawInputStream(
            rate, round(BLOCK_S * rate), device["index"], channels=1, dtype="float32", callback=on_block
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        raise DeviceError(f"cannot open the microphone {device['name']!r}: {error.args[0]}") from None
    _send({"name": device["name"], "rate": rate})
    with suppress(queue.Empty, BrokenPipeError):
        while True:
            _send(blocks.get(timeout=STALL_S))


if __name__ == "__main__":
    try:
        _record(sys.argv[1] if len(sys.argv) > 1 else None)
    except DeviceError as error:
        _send({"error": str(error)})
    finally:
        os._exit(0)  # PortAudio's own clean-up can hang on a device that has gone.

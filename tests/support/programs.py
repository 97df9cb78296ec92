"""Real programs that the tests use as peers."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from ctypes.util import find_library
from pathlib import Path

import pytest

FFMPEG_CODECS = {"PCMU": "pcm_mulaw", "PCMA": "pcm_alaw", "G722": "g722", "L16": "pcm_s16be", "opus": "libopus"}


def require(program):
    """The program's path. Skips the test if it is not installed."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def ffmpeg(*arguments):
    return [require("ffmpeg"), "-nostdin", "-v", "error", *map(str, arguments)]


def free_udp_port():
    """A free loopback port. The next one up is free too, since ffmpeg sends its RTCP there by default."""
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as rtp, socket.socket(type=socket.SOCK_DGRAM) as rtcp:
            rtp.bind(("127.0.0.1", 0))
            port = rtp.getsockname()[1]
            try:
                rtcp.bind(("127.0.0.1", port + 1))
            except (OSError, OverflowError):
                continue
            return port


def send_rtp(path, port, codec="PCMU", *, rate=8000, speed=1, ssrc=None, from_port=None):
    """Send a file to a loopback port in packets of 20 ms, with RTCP on the same port. Returns when it is sent.

    FFmpeg uses payload type 97 for a codec and rate that have no number of their own.
    """
    url = f"rtp://127.0.0.1:{port}?rtcpport={port}" + (f"&localrtpport={from_port}" if from_port else "")
    packets = f"aresample={rate},asetnsamples={rate // 50}:p=0,arealtime=speed={speed}"
    identity = [] if ssrc is None else ["-ssrc", ssrc]
    command = ffmpeg("-i", path, "-af", packets, "-ac", 1, "-c:a", FFMPEG_CODECS[codec], *identity, "-f", "rtp", url)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


class NullSink:
    """A private PulseAudio. To a process that has `env`, what is played here is the default microphone."""

    def __init__(self, folder):
        self._socket = folder / "native"
        self._server = None
        (folder / ".asoundrc").write_text("pcm.!default { type pulse }\n")
        self.variables = {"HOME": str(folder), "PULSE_SERVER": f"unix:{self._socket}"}

    @property
    def env(self):
        return os.environ | self.variables

    def plug_in(self):
        options = ["-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm=yes"]
        modules = [
            "--load=module-null-sink sink_name=room rate=44100 channels=1 norewinds=1",
            f"--load=module-native-protocol-unix socket={self._socket} auth-anonymous=1",
        ]
        folder = str(self._socket.parent)
        private = {"HOME": folder, "XDG_RUNTIME_DIR": folder, "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
        self._server = subprocess.Popen(
            [require("pulseaudio"), *options, *modules], env=private, stderr=subprocess.DEVNULL
        )
        deadline = time.monotonic() + 30
        while subprocess.run([require("pactl"), "info"], env=self.env, capture_output=True).returncode:
            assert self._server.poll() is None, "PulseAudio exited"
            assert time.monotonic() < deadline, "PulseAudio does not answer"
            time.sleep(0.05)

    def unplug(self):
        if self._server is not None:
            self._server.terminate()
            self._server.wait()

    def play(self, path):
        """Returns when the file has been played, in real time."""
        pcm = subprocess.check_output(ffmpeg("-i", path, "-ar", 44100, "-ac", 1, "-f", "s16le", "-"))
        command = [require("pacat"), "--rate=44100", "--channels=1", "--format=s16le"]
        subprocess.run(command, input=pcm, env=self.env, check=True)


@contextmanager
def null_sink():
    if find_library("portaudio") is None:
        pytest.skip("PortAudio is not installed")
    # Not pytest's tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        sink = NullSink(Path(folder))
        try:
            sink.plug_in()
            yield sink
        finally:
            sink.unplug()

"""Debian's brokers on loopback, and subscribers that share no code with the sinks."""

import json
import queue
import socket
import subprocess
import time
from contextlib import contextmanager

from support.programs import require


def free_tcp_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition, within_s=30):
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return result


class Broker:
    def __init__(self, command, port):
        self._command, self.port = command, port

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(self._is_listening)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, f"{self._command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def nats_server(*options):
    port = free_tcp_port()
    return Broker([require("nats-server"), "-a", "127.0.0.1", "-p", str(port), *map(str, options)], port)


def mosquitto(folder, *lines):
    port, config = free_tcp_port(), folder / "mosquitto.conf"
    config.write_text("\n".join(["user root", f"listener {port} 127.0.0.1", *(lines or ["allow_anonymous true"]), ""]))
    return Broker([require("mosquitto"), "-c", config], port)


@contextmanager
def nats_messages(port, subject=">"):
    """An iterator of subjects and their JSON."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection, connection.makefile("rb") as lines:
        connection.sendall(b'CONNECT {"verbose":false}\r\nSUB %s 1\r\nPING\r\n' % subject.encode())
        assert b"PONG\r\n" in lines
        yield ((line.split()[1].decode(), json.loads(next(lines))) for line in lines if line.startswith(b"MSG"))


@contextmanager
def mqtt_messages(port, while_waiting=lambda: None):
    """An iterator of paho's messages on every topic. With MQTT 5, `retain` can be had as it was published."""
    from paho.mqtt import client as paho
    from paho.mqtt.subscribeoptions import SubscribeOptions

    received = queue.Queue()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
    client.on_connect = lambda *_: client.subscribe("#", options=SubscribeOptions(1, retainAsPublished=True))
    client.on_subscribe = lambda *_: received.put(None)
    client.on_message = lambda _client, _data, message: received.put(message)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        assert received.get(timeout=30) is None
        yield iter(lambda: eventually(lambda: while_waiting() if received.empty() else received.get()), None)
    finally:
        client.disconnect()
        client.loop_stop()

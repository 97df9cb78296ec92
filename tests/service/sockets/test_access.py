import grp
import json
import os
import select
import stat
import subprocess
from contextlib import contextmanager

import msgpack
import pytest
import zmq
from typer.testing import CliRunner

from earwitness import Client
from earwitness.cli.main import app
from earwitness.config import make_config
from earwitness.errors import ConfigError, DaemonError
from earwitness.service.sockets.endpoints import bound
from earwitness.service.sockets.guard import Guard
from earwitness.service.sockets.keys import ClientKeys, make_key
from support.brokers import eventually, free_tcp_port
from support.daemon import COMMAND, PATIENCE_S, one_line_error, run


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def serving_on_tcp(folder, **settings):
    config, log = folder / "config.yaml", folder / "log"
    endpoints = {key: f"tcp://127.0.0.1:{free_tcp_port()}" for key in ("publish", "control")}
    config.write_text(json.dumps({"keys": str(folder), **endpoints, **settings}))
    with log.open("w") as file, subprocess.Popen([*COMMAND, "serve", "-c", config], stderr=file) as process:
        try:
            eventually(lambda: "ready" in log.read_text() or process.poll(), PATIENCE_S)
            yield config, log
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_over_tcp_each_key_gets_its_right_and_the_wrong_key_gets_nothing(verifier, tmp_path):
    for name in ("daemon", "dashboard", "pbx", "stranger"):
        make_key(tmp_path, name)
    with serving_on_tcp(tmp_path, clients={"dashboard": "listen", "pbx": "control"}) as (config, log):
        publish, control = (json.loads(config.read_text())[key] for key in ("publish", "control"))

        def client(keys, timeout_s=30):
            return Client(publish, control, timeout_s, keys=keys)

        dashboard, pbx, stranger = (ClientKeys.read(tmp_path, name) for name in ("dashboard", "pbx", "stranger"))
        with zmq.Context() as context, context.socket(zmq.SUB) as keyless, client(stranger, 0.3) as unlisted:
            keyless.linger = 0
            keyless.subscribe("")
            keyless.connect(publish)
            unlisted.subscribe()
            with client(dashboard) as listener, client(pbx) as controller, Client.from_config(config) as local:
                assert [listener.receive(30).type for _ in range(2)] == ["heartbeat"] * 2
                assert (unlisted.receive(0), keyless.poll(0)) == (None, 0)
                with pytest.raises(DaemonError, match=r"no answer.*`clients`"):
                    unlisted.remove("owner")

                assert (listener.streams(), listener.status()["streams"]) == ([], 0)
                for op in ("claim", "watch", "enrol", "speakers", "remove", "watchlist"):
                    with pytest.raises(DaemonError, match="may only listen"):
                        listener.request(op, speaker="owner")
                assert [speaker["name"] for speaker in local.speakers()] == ["owner"]
                assert controller.remove("owner") == {"removed": "owner"}
        assert stranger.public.decode() in log.read_text()
        assert "in use" in one_line_error(run("serve", "-c", config))


def test_a_client_takes_nothing_from_a_publisher_without_the_daemons_key(tmp_path):
    for name in ("daemon", "dashboard"):
        make_key(tmp_path, name)
    with zmq.Context() as context, context.socket(zmq.PUB) as plain:
        plain.linger = 0
        endpoint = f"tcp://127.0.0.1:{plain.bind_to_random_port('tcp://127.0.0.1')}"
        with Client(endpoint, endpoint, keys=ClientKeys.read(tmp_path, "dashboard")) as client:
            for _ in range(5):
                plain.send_multipart([b"heartbeat//", msgpack.packb({"type": "heartbeat"})])
                assert client.receive(0.05) is None


def test_tcp_is_refused_without_keys(tmp_path):
    endpoint = f"tcp://127.0.0.1:{free_tcp_port()}"
    with pytest.raises(ConfigError, match="needs CURVE"):
        make_config({"control": endpoint})
    with pytest.raises(ConfigError, match="host:port"):
        make_config({"control": "tcp://127.0.0.1", "clients": {"a": "listen"}})
    with pytest.raises(ConfigError, match="list who may connect"):
        Guard(make_config({"control": endpoint, "client_key": "a"}))
    with zmq.Context() as context, context.socket(zmq.PUB) as socket, pytest.raises(DaemonError, match="CURVE"):
        bound(socket, endpoint).__enter__()

    config = make_config({"control": endpoint, "keys": tmp_path, "clients": {"a": "listen"}})
    with pytest.raises(ConfigError, match="keys new daemon"):
        Guard(config)
    make_key(tmp_path, "daemon")
    (tmp_path / "a.key").write_text('public-key = "short"')
    with pytest.raises(ConfigError, match="not a ZeroMQ certificate"):
        Guard(config)
    (tmp_path / "a.key").write_bytes((tmp_path / "daemon.key").read_bytes())
    with pytest.raises(ConfigError, match="shares its key"):
        Guard(config)
    (tmp_path / "daemon.key_secret").chmod(0o644)
    with pytest.raises(ConfigError, match="open to every user"):
        Guard(config)


def test_keys_are_made_privately_listed_without_their_secrets_and_never_replaced(tmp_path):
    (config := tmp_path / "config.yaml").write_text("{keys: keys, clients: {pbx: listen}}")

    def keys(*arguments):
        return CliRunner().invoke(app, ["keys", *arguments, "-c", str(config)], catch_exceptions=False).stdout

    keys("new", "daemon")
    made = json.loads(keys("new", "pbx", "--json"))
    pbx = ClientKeys.read(tmp_path / "keys", "pbx")
    assert (mode(tmp_path / "keys"), mode(tmp_path / "keys/pbx.key_secret")) == (0o700, 0o600)
    assert zmq.curve_public(pbx.secret).decode() == made["public_key"]
    listed = json.loads(keys("list", "--json"))
    assert [(key["name"], key["right"]) for key in listed] == [("daemon", "control"), ("pbx", "listen")]
    assert made["public_key"] in keys("list")
    assert pbx.secret.decode() not in keys("list") + str(listed) + repr(pbx)
    for name, message in (("pbx", "already has"), ("../pbx", "a key's name")):
        with pytest.raises(ConfigError, match=message):
            keys("new", name)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_socket_and_its_new_folder_are_open_to_the_owner_and_the_group_alone(is_shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A short path.
    group = grp.getgrgid(1 if os.geteuid() == 0 else os.getegid())
    with zmq.Context() as context, bound(context.socket(zmq.PUB), "ipc://a/b", group.gr_name if is_shared else None):
        paths = tmp_path / "a", tmp_path / "a/b"
        assert [mode(path) for path in paths] == ([0o750, 0o660] if is_shared else [0o700, 0o600])
        assert {path.stat().st_gid for path in paths} == {group.gr_gid if is_shared else os.getegid()}
    assert not list(tmp_path.iterdir())


def test_watch_waits_while_its_key_is_refused_and_goes_on_once_it_is_listed(tmp_path):
    for name in ("daemon", "dashboard", "pbx"):
        make_key(tmp_path, name)
    endpoints = {key: f"tcp://127.0.0.1:{free_tcp_port()}" for key in ("publish", "control")}
    (config := tmp_path / "client.yaml").write_text(json.dumps({"keys": ".", "client_key": "dashboard", **endpoints}))
    with subprocess.Popen([*COMMAND, "watch", "--json", "-c", config], stdout=subprocess.PIPE) as watch:
        try:
            with serving_on_tcp(tmp_path, clients={"pbx": "listen"}, **endpoints) as (_, log):
                eventually(lambda: "refused a client" in log.read_text())
            assert not select.select([watch.stdout], [], [], 0)[0]
            with serving_on_tcp(tmp_path, clients={"dashboard": "listen"}, **endpoints):
                assert select.select([watch.stdout], [], [], 30)[0]
                assert json.loads(watch.stdout.readline())["type"] == "heartbeat"
        finally:
            watch.kill()

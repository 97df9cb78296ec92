import psycopg
import pytest

from earwitness.config import DatabaseUrl, make_config
from earwitness.errors import ConfigError, StoreError
from support.postgres import PASSWORD
from support.stores import contents, save


def test_a_store_carries_on_after_the_server_restarts(opened, url, server):
    save(store := opened(url), "ann")
    before = contents(store)
    server.stop()
    try:
        with pytest.raises(StoreError, match=r"^the store postgresql://127.*refused$"):
            store.speakers()
    finally:
        server.start()
    assert contents(store) == before
    server.stop()
    server.start()  # This time the pool holds a dead connection.
    save(store, "bob")


def test_a_newer_store_is_refused_even_once_open(opened, url):
    store = opened(url)
    with psycopg.connect(url.reveal()) as connection:
        connection.execute("UPDATE earwitness SET format = 2")
    for use in (lambda: opened(url), lambda: store.opt_out("ann")):
        with pytest.raises(StoreError, match="has format 2"):
            use()


def test_no_failure_to_connect_shows_the_password(opened, server):
    place = f"127.0.0.1:{server.port}"
    for text, cause in (
        (f"postgresql://earwitness:{PASSWORD}x@{place}/postgres", "authentication failed"),
        (f"postgres://{place}/absent?user=earwitness&password={PASSWORD}", "does not exist"),
        (f"{server.url()}?colour=red", "colour"),
    ):
        with pytest.raises(StoreError, match=cause) as refusal:
            opened(DatabaseUrl(text))
        assert PASSWORD not in str(refusal.value)
        assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    ["postgresql://u:a@{}@h/d", "postgresql://u:a/{}@h/d", "postgresql://u:{}/d", "mysql://u:{}@h", "postgres:{}"],
)
def test_a_malformed_url_is_refused_without_being_quoted(text):
    with pytest.raises(ConfigError, match="expected a path, or postgresql") as refusal:
        make_config({"store": text.format(PASSWORD)})
    assert PASSWORD not in str(refusal.value)


def test_a_printed_config_has_no_password():
    config = make_config({"store": f"postgresql://ann:{PASSWORD}@[::1]:5433/voices?password={PASSWORD}"})
    assert f"{config.store}" == "postgresql://[::1]:5433/voices"
    assert PASSWORD not in f"{config!r} {config.model_dump()} {config.model_dump_json()}"

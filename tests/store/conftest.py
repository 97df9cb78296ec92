import psycopg
import pytest

from earwitness.config import DatabaseUrl
from earwitness.store.speakers import Store
from support.postgres import postgres


@pytest.fixture(scope="session")
def server():
    with postgres() as server:
        yield server


@pytest.fixture
def url(server):
    """Of an empty database. Emptying one is quicker than making one."""
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return DatabaseUrl(server.url())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "speakers.db"


@pytest.fixture(params=["path", "url"], ids=["sqlite", "postgres"])
def location(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def opened():
    """Opens stores, and closes them after the test."""
    stores = []

    def open_store(*arguments, **options):
        stores.append(Store(*arguments, **options))
        return stores[-1]

    yield open_store
    for store in stores:
        store.close()


@pytest.fixture
def store(opened, location):
    return opened(location)

import pytest

from tests.traffic.app import app_of


@pytest.fixture
def app(tmp_path, either_store):
    with app_of(tmp_path / "run") as opened:
        yield opened

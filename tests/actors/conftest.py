import pytest

from actors import embedded_ray


@pytest.fixture(scope="module")
def shared_ray():
    with embedded_ray():
        yield

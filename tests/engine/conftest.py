from contextlib import ExitStack
from functools import partial

import pytest

from tests.engine.rig import Rig


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield partial(Rig, stack)

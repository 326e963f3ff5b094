"""Every delivery scenario again, with each fake platform behind a real socket."""

import pytest
from trio.testing import MockClock

from tests.platforms.test_scenarios import *  # noqa: F403


@pytest.fixture
def sockets():
    return True


@pytest.fixture
def autojump_clock():
    return MockClock(autojump_threshold=0.001)  # Loopback delivers before `send` returns.

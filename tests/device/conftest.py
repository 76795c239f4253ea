import pytest

from tilewatch.device.discovery import select_device


@pytest.fixture(scope="session")
def device():
    return select_device("pocl")

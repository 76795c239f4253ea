import pytest

from tilewatch.device.opencl.discovery import select_device


@pytest.fixture(scope="session")
def device():
    return select_device("pocl")

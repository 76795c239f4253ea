import pytest

from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.opencl.driver import Driver


@pytest.fixture(scope="session")
def device():
    return select_device("pocl")


@pytest.fixture(scope="module")
def driver(device, tmp_path_factory):
    """PoCL in this process, for tests that look inside a launch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "pocl"))
        yield Driver(device)

from tests.device.fixtures import device, driver  # noqa: F401

from tests.device.fixtures import device, driver, known_to_work  # noqa: F401

import contextlib
import resource


@contextlib.contextmanager
def no_room_to_write():
    """The system lets this process write no file of over 60 bytes. File modes would not stop root."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

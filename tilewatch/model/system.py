"""The system that the commands need. Ask before importing them: Windows lacks `fcntl` and `resource`."""

import os

from tilewatch.model.errors import TilewatchError


def require_posix() -> None:
    if os.name != "posix":
        raise TilewatchError(
            "a POSIX system such as Linux is needed. On Windows, run `wsl --install`, and install and use "
            "tilewatch inside WSL."
        )

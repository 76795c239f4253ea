"""Where the program starts."""

import gc
import sys

from tilewatch.model.errors import TilewatchError
from tilewatch.model.system import require_posix


def start() -> None:
    # By default, the collector takes a sixth of the time of the imports, which leave no garbage.
    gc.set_threshold(50_000)
    try:
        require_posix()
        from tilewatch.cli.main import main

        main()
    except TilewatchError as error:
        from tilewatch.cli.failures import explain_before_parsing

        sys.exit(explain_before_parsing(error, sys.argv))
    except KeyboardInterrupt:  # before any command began
        sys.exit(130)


if __name__ == "__main__":
    start()

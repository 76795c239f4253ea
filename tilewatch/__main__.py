"""Where the program starts."""

import gc
import sys


def start() -> None:
    # By default, the collector takes a sixth of the time of the imports, which leave no garbage.
    gc.set_threshold(50_000)
    try:
        from tilewatch.cli.main import main

        main()
    except KeyboardInterrupt:  # before any command began
        sys.exit(130)


if __name__ == "__main__":
    start()

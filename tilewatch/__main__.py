"""Where the program starts: what has to come before its imports, and after its end."""

import gc
import os
import sys


def start() -> None:
    # Imports and records make many objects and next to no cycles.
    gc.set_threshold(100_000)
    # Looking for them opens every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    try:
        from tilewatch.cli.main import main

        main()
    except KeyboardInterrupt:  # before any command began
        sys.exit(130)
    finally:
        gc.freeze()  # or Python would scan every object once more as it exits


if __name__ == "__main__":
    start()

"""Where the program starts."""

import gc
import json
import sys

from tilewatch.model.errors import TilewatchError
from tilewatch.model.system import require_posix


def start() -> None:
    _end_unless_posix()
    # By default, the collector takes a sixth of the time of the imports, which leave no garbage.
    gc.set_threshold(50_000)
    try:
        from tilewatch.cli.main import main

        main()
    except KeyboardInterrupt:  # before any command began
        sys.exit(130)


def _end_unless_posix() -> None:
    """As cli/failures.py ends a command. That cannot be imported yet."""
    try:
        require_posix()
    except TilewatchError as error:
        print(f"tilewatch: {error}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(125 if "--git-bisect" in sys.argv else 2)


if __name__ == "__main__":
    start()

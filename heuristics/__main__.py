"""`python -m heuristics`: one JSON request per input line, one JSON reply per output line."""

import json
import sys

from heuristics.protocol import reply_to

if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if line.strip():
            sys.stdout.write(f"{json.dumps(reply_to(line))}\n")
            sys.stdout.flush()

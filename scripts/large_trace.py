"""Times `tilewatch layers` on a trace that is repeated to 1 GB, plain and gzipped, and on a gzip bomb.

python -m scripts.large_trace TRACE.json.gz
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewatch.workloads.suites.source import Source

SIZE = 10**9


def write_repeated(seed: Path, path: Path) -> int:
    """Each copy of the events follows the last in time. Returns the number of copies."""
    with Source(seed).open() as stream:
        events = [event for event in json.load(stream)["traceEvents"] if "ts" in event]
    length = max(event["ts"] + event.get("dur", 0) for event in events) - min(event["ts"] for event in events)
    launches = [event["args"] for event in events if "correlation" in event.get("args", ())]
    ids = max((each["correlation"] for each in launches), default=0) + 1
    copies = 0
    with path.open("w") as file:
        while file.tell() < SIZE:
            file.write(",\n" if copies else '{"traceEvents": [\n')
            file.write(",\n".join(map(json.dumps, events)))
            for event in events:
                event["ts"] += int(length) + 1
            for each in launches:
                each["correlation"] += ids
            copies += 1
        file.write("]}")
    return copies


def uses_in(path: Path) -> int:
    """Prints the command's time and peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "tilewatch", "layers", "--json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    print(
        f"{path.name}: {path.stat().st_size / 1e6:,.0f} MB, exit {os.waitstatus_to_exitcode(status)}, "
        f"{time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"{usage.ru_maxrss >> 10} MiB",
        flush=True,
    )
    return 0 if status else sum(layer["count"] for layer in json.loads(output)["layers"])


def main(seed: Path) -> None:
    with TemporaryDirectory() as scratch:
        plain, packed, bomb = (
            Path(scratch, name) for name in ("large.json", "large.json.gz", "bomb.json.gz")
        )
        # A child's peak memory starts at its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as pool:
            copies = pool.submit(write_repeated, seed, plain).result()
        with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=6) as target:
            shutil.copyfileobj(source, target)
        bomb.write_bytes(gzip.compress(b'{"traceEvents": [') + gzip.compress(b"{}," * 2**22) * 1000)
        expected = copies * uses_in(seed)
        if [uses_in(path) for path in (plain, packed, bomb)] != [expected, expected, 0]:
            sys.exit(f"The counts are not {copies} times the trace's own.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

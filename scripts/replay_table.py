"""What the demo's commits did on each device: `python -m scripts.replay_table DEMO_FOLDER`.

Prints Markdown from the records in that folder, into which other devices' records may have been copied.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from tilewatch.analysis.finding import Finding
from tilewatch.analysis.wording import layer_label
from tilewatch.commands.demo.story import STORY
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store


def cell(finding: Finding | None) -> str:
    if not finding or not finding.time_ratio:
        return finding.verdict if finding else ""
    ratio = f"{finding.time_ratio:.2f}"
    return f"**{ratio}** regressed" if finding.verdict == "regressed" else f"{ratio} {finding.verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    store = Store.open(Folders.of_project(parser.parse_args().folder))
    devices = [device.label for device in store.devices]
    rows: dict[str, dict[str, dict[str, Finding]]] = defaultdict(lambda: defaultdict(dict))
    for finding in store.findings:
        if finding.scope.timed:
            rows[finding.commit][layer_label(finding)][finding.device] = finding
    print(f"| Commit | Target | Layer | {' | '.join(devices)} |\n{'|---' * (3 + len(devices))}|")
    story = list(zip(STORY, store.devices[0].history.lineage.mainline, strict=True))
    for step, commit in story:
        for position, (layer, by_device) in enumerate(sorted(rows[commit].items())):
            lead = ["", ""] if position else [store.commits[commit].subject, f"`{step.target}`"]
            print(f"| {' | '.join([*lead, f'`{layer}`', *(cell(by_device.get(d)) for d in devices)])} |")
    harmless = [commit for step, commit in story if step.kind == "harmless"]
    flagged = sum(bool(rows[commit]) for commit in harmless)
    print(f"\n{flagged} of {len(harmless)} harmless commits have a finding.")


if __name__ == "__main__":
    main()

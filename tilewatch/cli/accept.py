"""`tilewatch accept`, `retire` and `switch`: the commands that edit the acceptances."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewatch.cli import options
from tilewatch.cli.document import Block, Code, Heading, Lines, Table, print_blocks
from tilewatch.cli.progress import show_progress
from tilewatch.model.commit import short
from tilewatch.model.errors import TilewatchError

if TYPE_CHECKING:
    from tilewatch.analysis.finding import Finding
    from tilewatch.commands.accept import Decided


def accept(
    commit: Annotated[str, typer.Argument(metavar="COMMIT")],
    why: Annotated[str, typer.Option(metavar="TEXT", help="Why the slowdown is intended.")] = "",
    layer: options.Layers = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only on the devices whose name or machine has this text."),
    ] = None,
    undecided: Annotated[
        bool, typer.Option("--undecided", help="Also take suspected, inconclusive and unmeasured findings.")
    ] = False,
    reword: Annotated[
        bool, typer.Option("--reword", help="Only give this reason to what is already accepted.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Reopen what was accepted.")] = False,
    as_json: options.Json = False,
) -> None:
    """Mark a commit's open regressions as intended, so that they no longer fail a run or a gate.

    A commit that is not on record is first measured against its parent.
    """
    from tilewatch.commands.accept import Selection, accept_commit, reopen_commit, reword_commit
    from tilewatch.store.acceptances import reason
    from tilewatch.tracking.project import Project

    if undo and reword:
        raise TilewatchError("--undo removes an acceptance, and --reword keeps it. Give one of them.")
    if not undo:
        why = reason(why, "an acceptance")
    with closing(Project(Path.cwd())) as project:
        selection = Selection(project.repository.resolve(commit), layer or (), device, undecided)
        if undo:
            done, result = "reopened", reopen_commit(project, selection)
        elif reword:
            done, result = "reworded", reword_commit(project, selection, why)
        else:
            with show_progress() as progress:
                done, result = "accepted", accept_commit(project, selection, why, progress)
    if as_json:
        print(json.dumps(result.to_json(done)))
    else:
        print_blocks(_blocks(result, done, project.folders.acceptances))


def _blocks(result: "Decided", done: str, file: Path) -> Iterator[Block]:
    from tilewatch.analysis.wording import counted

    # An entry may be all that is known here, as in a clone without records.
    bare = [] if result.findings else result.entries
    rows = [(entry.layer or "(the heuristics command)", entry.target, entry.device) for entry in bare]
    yield Table(("Layer", "Target", "Device"), rows) if bare else _table(result.findings)
    count = counted(len(bare), "acceptance") if bare else counted(len(result.findings), "finding")
    yield Heading(f"{count} {done}." + (f" Commit {file.name} to share that." if result.entries else ""))
    if result.also:
        yield Lines([f"The same entries also cover {counted(len(result.also), 'other finding')}:"])
        yield _table(result.also)
    for left in result.left:
        yield Lines([f"{left.sentence}:"])
        yield Code(left.command, "sh")


def _table(findings: Sequence["Finding"]) -> Table:
    from tilewatch.analysis.wording import layer_label, measured_change

    rows = [
        (short(f.commit), layer_label(f), f.scope.target.key, f.device, f.verdict, measured_change(f))
        for f in findings
    ]
    return Table(("Commit", "Layer", "Target", "Device", "Verdict", "Time"), rows)


def retire(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="A device, a target, or one of each.")
    ] = None,
    why: Annotated[str, typer.Option(metavar="TEXT", help="Why it no longer counts.")] = "",
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="The device whose name or machine has this text.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="A target on record.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let it count again.")] = False,
    as_json: options.Json = False,
) -> None:
    """Set a device or a target aside: it keeps its history, fails nothing and is never late."""
    from tilewatch.commands import retire as retiring
    from tilewatch.store.folders import Folders

    folders = Folders.around(Path.cwd())
    named = (folders, names or (), device, target)
    entries = retiring.unretire(*named) if undo else [retiring.retire(*named, why)]
    done = "restored" if undo else "retired"
    if as_json:
        print(json.dumps({done: [entry.model_dump() for entry in entries]}))
        return
    rows = [(entry.device, entry.target, entry.why) for entry in entries]
    summary = Heading(f"{done.capitalize()}. Commit {folders.acceptances.name} to share that.")
    print_blocks([Table(("Device", "Target", "Why"), rows), summary])


def switch(revision: Annotated[str, typer.Argument(metavar="REVISION")]) -> None:
    """Check out a commit in a nightly's clone, and keep the acceptances that were made there."""
    from tilewatch.commands.nightly.switch import switch_to

    switched = switch_to(Path.cwd(), revision)
    print(f"HEAD is now at {short(switched.commit)}.")
    if file := switched.unshared:
        print(f"{file} has edits that only this clone knows. Commit a copy to share them.")

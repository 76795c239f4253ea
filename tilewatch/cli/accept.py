"""`tilewatch accept` and `tilewatch retire`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tilewatch.cli import options
from tilewatch.cli.document import Heading, Table, print_blocks


def accept(
    commit: Annotated[str, typer.Argument(metavar="COMMIT")],
    why: Annotated[str, typer.Option(metavar="TEXT", help="Why the slowdown is intended.")] = "",
    layer: options.Layers = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only on the devices whose name or machine has this text."),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Reopen what was accepted.")] = False,
    as_json: options.Json = False,
) -> None:
    """Mark a commit's open findings as intended, so that they no longer fail a run or a gate."""
    from tilewatch.analysis.wording import counted
    from tilewatch.commands.accept import Selection, accept_commit, reopen_commit
    from tilewatch.store.acceptances import reason
    from tilewatch.tracking.project import Project

    if not undo:
        why = reason(why, "an acceptance")
    project, selection = Project(Path.cwd()), Selection(commit, layer or (), device)
    entries = reopen_commit(project, selection) if undo else accept_commit(project, selection, why)
    done = "reopened" if undo else "accepted"
    if as_json:
        print(json.dumps({done: [entry.model_dump() for entry in entries]}))
        return
    rows = [(entry.layer or "(the heuristics command)", entry.target, entry.device) for entry in entries]
    advice = f"Commit {project.folders.acceptances.name} to share that."
    summary = Heading(f"{counted(len(entries), 'finding')} {done}. {advice}")
    print_blocks([Table(("Layer", "Target", "Device"), rows), summary])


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

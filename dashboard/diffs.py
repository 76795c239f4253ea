"""The edits behind a finding."""

from dashboard.markup import section
from dashboard.program_view import show_code
from dashboard.view import View
from tilewatch.analysis.finding import Finding
from tilewatch.model.commit import short


def show_edits(view: View, finding: Finding) -> None:
    if diff := finding.source_diff:
        section("Diff of the kernel")
        show_code(diff, "diff")


def show_patch(view: View, commit: str, marked: Finding | None) -> None:
    origin = view.catalog.raised_by(marked) if marked else None
    if patch := (origin or view.store).patches.get(commit):
        section(
            "Source diff", f"Since {short(origin.base)}." if origin and origin.command == "compare" else ""
        )
        show_code(patch, "diff")

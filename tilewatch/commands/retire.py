"""`tilewatch retire`: a device or a target that no longer counts."""

from collections.abc import Sequence

from tilewatch.model.acceptance import Retirement
from tilewatch.model.errors import TilewatchError, suggestion
from tilewatch.store import acceptances
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store


def retire(
    folders: Folders, names: Sequence[str], device: str | None, target: str | None, why: str
) -> Retirement:
    """Each of `names` is a device or a target on record."""
    store = Store.open(folders)
    devices = [record.label for record in store.devices]
    targets = {t.scope.target.key for record in store.devices for t in record.history.timelines}
    device, target = _sorted_out(names, device, target, targets)
    if target and target not in targets:
        raise TilewatchError(f"no target {target!r} is on record; {suggestion(target, targets)}")
    entry = Retirement(
        why=acceptances.reason(why, "retiring"),
        device=_one_device(device, devices, "on record") if device else "",
        target=target or "",
    )
    acceptances.retire(folders.acceptances, entry)
    return entry


def unretire(
    folders: Folders, names: Sequence[str], device: str | None, target: str | None
) -> list[Retirement]:
    entries = acceptances.read_decisions(folders.acceptances).retired
    device, target = _sorted_out(names, device, target, {entry.target for entry in entries})
    label = (
        _one_device(device, sorted({e.device for e in entries if e.device}), "retired") if device else None
    )

    def selected(entry: Retirement) -> bool:
        return label in (None, entry.device) and target in (None, entry.target)

    if removed := acceptances.unretire(folders.acceptances, selected):
        return removed
    raise TilewatchError(f"nothing that matches is retired in {folders.acceptances.name}.")


def _sorted_out(
    names: Sequence[str], device: str | None, target: str | None, targets: set[str]
) -> tuple[str | None, str | None]:
    given_targets = [*filter(None, [target]), *(name for name in names if name and name in targets)]
    given_devices = [*filter(None, [device]), *(name for name in names if name and name not in targets)]
    if not 0 < max(len(given_devices), len(given_targets)) < 2:
        raise TilewatchError("name one device, one target, or one of each. `tilewatch report` lists them.")
    return next(iter(given_devices), None), next(iter(given_targets), None)


def _one_device(text: str, labels: Sequence[str], state: str) -> str:
    found = [label for label in labels if text in (label, label.rpartition(" @ ")[2])]
    found = found or [label for label in labels if text.casefold() in label.casefold()]
    if len(found) > 1:
        raise TilewatchError(f"{text!r} matches several devices; name one of: {'; '.join(found)}")
    if not found:
        raise TilewatchError(f"no device {text!r} is {state}; those that are: {'; '.join(labels) or 'none'}")
    return found[0]

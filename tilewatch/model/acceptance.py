"""What people have decided about findings: the entries of the reviewable file."""

from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, model_validator


class ChangeKey(NamedTuple):
    """Names a change without its commit, so that it outlives a squash or rebase.

    A failure of the whole command has no layer or programs: `after` holds its commit.
    """

    layer: str
    target: str
    before: str
    after: str


class Acceptance(BaseModel):
    """An intended change. With a `base` it covers one landing; without, any change of these two programs."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    why: str
    commit: str
    layer: str = ""  # for the reader
    device: str = ""  # empty for every device
    shape: str
    target: str
    before: str
    after: str
    base: str = ""  # the commit that the change started from
    patches: tuple[str, ...] = ()  # the patch ids of the change as a whole, and of each of its commits
    undone_by: str = ""  # if the loss had been won back, the commit that lost it again
    reopened: tuple[str, ...] = ()  # where it no longer holds: `DEVICE`, or `COMMIT on DEVICE`

    @property
    def key(self) -> ChangeKey:
        return ChangeKey(self.shape, self.target, self.before, self.after)

    def holds_at(self, commit: str, device: str) -> bool:
        return device not in self.reopened and f"{commit} on {device}" not in self.reopened

    def reopened_at(self, commit: str | None, device: str) -> Self:
        """Without a commit, at all of the device's."""
        place = f"{commit} on {device}" if commit else device
        return self.model_copy(update={"reopened": tuple(dict.fromkeys([*self.reopened, place]))})


class Retirement(BaseModel):
    """A device, a target, or a target on one device, that no longer counts."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    why: str
    device: str = ""
    target: str = ""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.device and not self.target:
            raise ValueError("needs a device or a target")
        return self

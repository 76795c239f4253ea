"""Holds each kernel of the tip's first-parent line to the fastest one before it.

The walk keeps a stack of levels. A loss adds a level, so that the next loss is told apart from it, and
winning the speed back takes the level off again. With times of 100, 200, 300 and 200, there are levels at
100 and 200 in the end: the step to 200 is open, and the step to 300 is fixed.

Each public function below `follow` is one rule of docs/verdicts.md. It takes the walk so far and the next
stop, and returns the walk after that stop. Some return None where they do not apply.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

from tilewatch.analysis.blame import fixed_at, loss_along
from tilewatch.analysis.changes import Step
from tilewatch.analysis.environment import OutsideLoss
from tilewatch.analysis.finding import Baseline, Finding, Yardstick
from tilewatch.analysis.line import NEGLIGIBLE, Line, Stop, steps_along


class Level(NamedTuple):
    """The stops since a loss, or since the line began."""

    fastest: tuple[Stop, ...]  # the best one, and then any that may yet prove faster than it
    losses: tuple[Finding, ...] = ()  # that led up to it from the level beneath
    doubts: tuple[Finding, ...] = ()  # about later stops that may be slower than it
    growing: bool = False  # its loss spans several commits, and the next may add to it

    @property
    def open(self) -> bool:
        return not all(finding.acceptances for finding in self.losses)


class Walk(NamedTuple):
    levels: tuple[Level, ...]
    previous: Stop
    fixed: tuple[Finding, ...] = ()
    missing: tuple[tuple[Stop, Stop], ...] = ()  # pairs that would have helped, the most urgent first
    driver_losses: tuple[OutsideLoss, ...] = ()

    @property
    def top(self) -> Level:
        return self.levels[-1]

    @property
    def baseline_depth(self) -> int:
        """The level beneath the oldest open loss, or else the top one."""
        return next((depth for depth, level in enumerate(self.levels) if level.open), len(self.levels)) - 1

    @property
    def findings(self) -> list[Finding]:
        return [*self.fixed, *(each for level in self.levels for each in (*level.losses, *level.doubts))]

    def with_level(self, stop: Stop, losses: Iterable[Finding] = (), *, growing: bool = False) -> "Walk":
        return self._replace(levels=(*self.levels, Level((stop,), tuple(losses), growing=growing)))

    def with_top(self, level: Level) -> "Walk":
        return self._replace(levels=(*self.levels[:-1], level))

    def wanting(self, pairs: Iterable[tuple[Stop, Stop]]) -> "Walk":
        return self._replace(missing=(*self.missing, *pairs))


def follow(line: Line) -> tuple[Walk, Baseline]:
    """The line must have a stop."""
    first, *later = line.stops
    walk = _close_dropped_steps(line, Walk((Level((first,)),), first), first)
    for stop in later:
        walk = (
            keep_baseline_of_rewritten_history(line, walk, stop) if stop.carried else _visit(line, walk, stop)
        )
    walk = forgive_new_driver(line, walk, age=0)
    best, tip = walk.levels[walk.baseline_depth].fastest[0], walk.previous
    # The tip's distance from its baseline is shown, so it is measured directly, on the newest testbed.
    if best.kernel != tip.kernel and not ((now := line.first_pair(best, tip, 0)) and now.settled):
        walk = walk.wanting([(best, tip)])
    return walk, _baseline(line, walk)


def _visit(line: Line, walk: Walk, stop: Stop) -> Walk:
    walk = forgive_new_toolchain(line, forgive_new_driver(line, walk, line.age(stop)), stop)
    if not (placed := blame_slower_step(walk, stop)):
        walk = join_small_steps(line, walk.wanting(_unpaired_step(line, walk, stop)), stop)
        walk = walk.wanting(_pairs_to_place(line, walk, stop))
        placed = (
            fix_beneath_acceptances(line, walk, stop)
            or fix_by_winning_speed_back(line, walk, stop)
            or blame_several_steps(line, walk, stop)
            or doubt_what_is_not_shown(line, walk, stop)
        )
    placed = move_baseline_to_accepted_change(line, placed, stop)
    return _close_dropped_steps(line, placed, stop)._replace(previous=stop)


def blame_slower_step(walk: Walk, stop: Stop) -> Walk | None:
    """A commit that is slower than the last one starts a level. So does an accepted change that may be."""
    step, suspects = stop.step_from(walk.previous), [each for each in stop.path if not each.harmless]
    if (step and step.verdict == "regressed") or (suspects and _is_accepted(walk, stop)):
        return walk.with_level(stop, suspects)
    return None


def fix_by_winning_speed_back(line: Line, walk: Walk, stop: Stop) -> Walk | None:
    """A kernel within the threshold of a level fixes every loss since then, accepted ones included."""
    depth = next((depth for depth, level in enumerate(walk.levels) if _holds(line, level, stop)), None)
    if depth is None:
        return None
    level, above = walk.levels[depth], walk.levels[depth + 1 :]
    ended = [*level.doubts, *(finding for each in above for finding in (*each.losses, *each.doubts))]
    # An undecided step stays in doubt until its own pairs decide it, or a later kernel holds the level.
    step = stop.step_from(walk.previous)
    level = keep_fastest(line, level, stop)._replace(doubts=(step,) if step and not step.harmless else ())
    return _with_fixes(line, walk._replace(levels=(*walk.levels[:depth], level)), stop, ended)


def fix_beneath_acceptances(line: Line, walk: Walk, stop: Stop) -> Walk | None:
    """With 100, 200 (open), 220 (accepted) and 110, the open loss is fixed and the acceptance holds."""
    depth, accepted = walk.baseline_depth, _accepted_above_open(line, walk, stop)
    direct = line.pair(walk.levels[depth].fastest[0], stop) if accepted else None
    if not direct or direct.verdict != "regressed":
        return None
    kept = [finding for index in accepted for finding in walk.levels[index].losses]
    unaccepted = direct.estimate.ratio / prod(finding.time_ratio or 1 for finding in kept)
    # With 100, 200 (open), 600 (accepted) and then 200 or 150, it is the accepted loss that went.
    before_them = walk.levels[accepted[0] - 1].fastest[0]
    gain, limit = line.pair(before_them, stop), line.limit_after(direct)
    just_the_open_loss = gain and gain.verdict == "improved" and unaccepted * limit >= 1
    if unaccepted > limit or not (line.holds(before_them, stop) is False or just_the_open_loss):
        return None
    ended = [
        finding
        for index, level in enumerate(walk.levels[depth + 1 :], depth + 1)
        for finding in (*level.doubts, *(() if index in accepted else level.losses))
    ]
    walk = walk._replace(levels=walk.levels[: depth + 1]).with_level(stop, kept)
    return _with_fixes(line, walk, stop, ended)


def blame_several_steps(line: Line, walk: Walk, stop: Stop) -> Walk | None:
    """A direct pair shows a loss that is no single step, as with 100, 103 and 106, or across a merge.

    The regressed commits of a merged branch are blamed. What they leave unexplained is blamed on this commit.
    """
    pairs = ((reference, line.pair(reference, stop)) for reference in walk.top.fastest)
    found = next(((each, pair) for each, pair in pairs if pair and pair.verdict == "regressed"), None)
    if not found:
        return None
    trail, direct = line.trail(found[0], stop), found[1]
    entries = {entry: None for step in stop.path for entry in step.acceptances}
    accepted = [step for step in steps_along(trail) if any(entry in entries for entry in step.acceptances)]
    regressed = [step for step in stop.path if step.verdict == "regressed"]

    def explain(steps: Sequence[Finding]) -> bool:
        """Whether what they leave of the loss may be within the threshold."""
        most = {step.commit: step.interval[1] for step in steps if step.interval}
        return bool(steps) and direct.estimate.low <= line.limit_after(direct) * prod(most.values())

    if regressed and explain([*regressed, *accepted]):
        return walk.with_level(stop, regressed)
    loss = loss_along(line, trail, walk.findings)
    if explain(accepted):
        holding = [entry for entry in entries if entry.holds_at(loss.commit, loss.device)]
        loss = replace(loss, acceptances=tuple(dict.fromkeys([*loss.acceptances, *holding])))
    fixed = tuple(_undone(finding, loss) for finding in walk.fixed)
    # The loss lists the undecided steps among its commits, and speaks for them.
    walk = walk._replace(fixed=fixed).with_top(walk.top._replace(doubts=()))
    growing = not regressed and (stop.replaces or stop.step_from(walk.previous) is not None)
    on_branch = [step for step in regressed if step.commit != stop.commit]
    return walk.with_level(stop, [*on_branch, loss], growing=growing)


def join_small_steps(line: Line, walk: Walk, stop: Stop) -> Walk:
    """100, 103, 106 and 109 are one finding, at the last of them. So is a stretch of rewritten history."""
    step = stop.step_from(walk.previous)
    creeps = step and step.harmless and (step.time_ratio or 1) > line.limit_after(step) ** NEGLIGIBLE
    same_status = walk.top.open or (step and step.acceptances)
    if not (walk.top.growing and same_status and (creeps or stop.replaces)) or walk.top.doubts:
        return walk
    start = walk.levels[-2].fastest[0]
    direct = line.pair(start, stop)
    if not direct or not direct.decided:
        return walk.wanting([(start, stop)])
    # Once its level is gone, `blame_several_steps` finds the loss again at this stop.
    return walk._replace(levels=walk.levels[:-1])


def doubt_what_is_not_shown(line: Line, walk: Walk, stop: Stop) -> Walk:
    """A kernel that is not shown to hold its level leaves an undecided finding, until pairs decide it."""
    if _is_accepted(walk, stop):
        return walk.with_level(stop)
    level = walk.top
    # Single steps keep their own doubts. A doubt about a whole stretch moves on to its last commit.
    doubts = [each for each in (*level.doubts, *stop.path) if not each.commits and not each.harmless]
    if all(step.acceptances for step in doubts):
        reference = next(each for each in level.fastest if not line.holds(each, stop))
        stretch = loss_along(line, line.trail(reference, stop), walk.findings)
        if stretch.acceptances:
            return walk.with_top(level._replace(doubts=tuple(doubts))).with_level(stop, [stretch])
        doubts.append(stretch)
    return walk.with_top(keep_fastest(line, level, stop)._replace(doubts=tuple(doubts)))


def keep_fastest(line: Line, level: Level, stop: Stop) -> Level:
    """A kernel takes over when a pair's whole interval shows it faster. While it may be, both count."""
    if any(each.kernel == stop.kernel for each in level.fastest):
        return level
    beaten = [line.beats(each, stop) for each in level.fastest]
    kept = tuple(each for each, lost in zip(level.fastest, beaten, strict=True) if not lost)
    return level._replace(fastest=kept if False in beaten else (*kept, stop))


def move_baseline_to_accepted_change(line: Line, walk: Walk, stop: Stop) -> Walk:
    """Later commits are held to where an accepted change ended, unless something earlier is still open."""
    ended_elsewhere = line.ends_accepted_change(stop) and walk.top.fastest[0].kernel != stop.kernel
    return walk.with_level(stop) if ended_elsewhere and _holds(line, walk.top, stop) else walk


def keep_baseline_of_rewritten_history(line: Line, walk: Walk, stop: Stop) -> Walk:
    """A baseline whose commit was rewritten, or now replies otherwise, stays if it is the faster."""
    depth = walk.baseline_depth
    level = walk.levels[depth]
    walk = walk.wanting((each, stop) for each in level.fastest if line.beats(each, stop) is None)
    return walk._replace(
        levels=(*walk.levels[:depth], keep_fastest(line, level, stop), *walk.levels[depth + 1 :])
    )


def forgive_new_driver(line: Line, walk: Walk, age: int) -> Walk:
    """On another testbed, the kernel in use is paired with its level again. A new loss there is an event."""
    best, last = walk.top.fastest[0], walk.previous
    if age == line.age(last) or last.kernel == best.kernel or not _holds(line, walk.top, last):
        return walk
    again = line.first_pair(best, last, age)
    walk = walk if again and again.settled else walk.wanting([(best, last)])
    if again and again.verdict == "regressed":
        loss = OutsideLoss(
            "driver", line.scope.target, line.layer, best.commit, best.choice, last.choice, again
        )
        walk = walk._replace(driver_losses=(*walk.driver_losses, loss))
    return walk if again and again.rules_out_loss else walk.with_level(last)


def forgive_new_toolchain(line: Line, walk: Walk, stop: Stop) -> Walk:
    """Where an earlier commit has come to reply otherwise, later ones are held to its new reply."""
    new_replies = {
        recheck.recorded.identity: Stop(stop.position, recheck.base, recheck.today)
        for recheck in stop.rechecks
        if recheck.recorded and recheck.today and line.history.runs(line.series, recheck.today)
    }
    if not new_replies:
        return walk

    def renewed(old: Stop) -> Stop:
        return replace(old, choice=new_replies[old.kernel].choice) if old.kernel in new_replies else old

    walk = walk._replace(
        levels=tuple(each._replace(fastest=tuple(map(renewed, each.fastest))) for each in walk.levels)
    )
    if not (current := new_replies.get(walk.previous.kernel)):
        return walk
    unknown = [(each, current) for each in walk.top.fastest if line.holds(each, current) is None]
    walk = walk._replace(previous=current).wanting(unknown)
    return walk if _holds(line, walk.top, current) else walk.with_level(current)


def _holds(line: Line, level: Level, stop: Stop) -> bool:
    return all(line.holds(reference, stop) for reference in level.fastest)


def _is_accepted(walk: Walk, stop: Stop) -> bool:
    """Whether every step from the previous kernel to this one is."""
    return stop.follows(walk.previous) and all(step.acceptances for step in stop.path)


def _accepted_above_open(line: Line, walk: Walk, stop: Stop) -> list[int]:
    """If the stop is a gain: the depths of the accepted losses that came after an open one."""
    above = enumerate(walk.levels[walk.baseline_depth + 1 :], walk.baseline_depth + 1)
    accepted = [depth for depth, level in above if level.losses and not level.open]
    gain = line.pair(walk.previous, stop) if accepted else None
    return accepted if gain and gain.verdict == "improved" else []


def _with_fixes(line: Line, walk: Walk, stop: Stop, ended: Iterable[Finding]) -> Walk:
    fixes = (fixed_at(line.history, finding, Step(stop.position, stop.choice)) for finding in ended)
    return walk._replace(fixed=(*walk.fixed, *fixes))


def _close_dropped_steps(line: Line, walk: Walk, stop: Stop) -> Walk:
    """A suspect step that arrived with this stop but is in no level has been taken back, or made up for."""
    placed = [finding for level in walk.levels for finding in (*level.losses, *level.doubts)]
    commits = {commit for finding in placed for commit in (finding.commit, *finding.commits)}
    dropped = [step for step in stop.arrivals if is_walked(line, step) and step.commit not in commits]
    return _with_fixes(line, walk, stop, dropped) if dropped else walk


def is_walked(line: Line, step: Finding) -> bool:
    """Whether the walk decides what becomes of it: its kernel runs, and may be slower."""
    return not step.harmless and bool(step.after and line.history.runs(line.series, step.after))


def _undone(fixed: Finding, loss: Finding) -> Finding:
    lost_again = fixed.commit in loss.commits or fixed.change_key.after == loss.change_key.after
    return replace(fixed, undone_by=loss.commit) if lost_again and not fixed.undone_by else fixed


def _unpaired_step(line: Line, walk: Walk, stop: Stop) -> Iterator[tuple[Stop, Stop]]:
    """It comes first, since it often makes the other pairs needless."""
    if stop.step_from(walk.previous) and not line.pair(walk.previous, stop):
        yield walk.previous, stop


def _pairs_to_place(line: Line, walk: Walk, stop: Stop) -> Iterator[tuple[Stop, Stop]]:
    """Those that the rules need for this stop and that have no verdict yet, from the lowest level up."""

    def undecided(reference: Stop) -> bool:
        return reference.kernel != stop.kernel and not ((pair := line.pair(reference, stop)) and pair.settled)

    if accepted := _accepted_above_open(line, walk, stop):
        references = (walk.levels[depth].fastest[0] for depth in (walk.baseline_depth, accepted[0] - 1))
        yield from ((each, stop) for each in references if undecided(each))
    for level in walk.levels:
        held = {reference: line.holds(reference, stop) for reference in level.fastest}
        if all(held.values()):
            yield from ((each, stop) for each in held if line.beats(each, stop) is None and undecided(each))
            return
        # Beneath the top, it is enough to know that the stop is slower. Blame needs a direct pair.
        if level is walk.top or False not in held.values():
            yield from ((each, stop) for each in held if not held[each] and undecided(each))


def _baseline(line: Line, walk: Walk) -> Baseline:
    levels = walk.levels[walk.baseline_depth :]
    (best, *contenders), tip, steps = levels[0].fastest, walk.previous, line.history.line(line.series)
    at_tip = bool(steps) and steps[-1].choice.runnable == tip.kernel
    direct = (line.first_pair(best, tip, 0) or line.pair(best, tip)) if at_tip else None
    unresolved = (finding for level in walk.levels for finding in (*level.losses, *level.doubts))
    return Baseline(
        best.commit,
        best.choice,
        1.0 if at_tip and best.kernel == tip.kernel else direct.estimate.ratio if direct else None,
        direct.estimate.interval if direct else None,
        tuple(Yardstick(stop.commit, stop.choice) for stop in contenders),
        tuple(level.fastest[0].commit for level in levels[:-1]),
        held=at_tip and all(finding.acceptances for finding in unresolved),
        seconds=direct.before_seconds if direct else None,
        let_through_by=line.history.leniency(line.series, direct) if direct else None,
        parts=tuple(_parts_of_loss(line, levels, tip)),
    )


def _parts_of_loss(line: Line, levels: Sequence[Level], tip: Stop) -> Iterator[tuple[str, float]]:
    """With 100, 1000, 200 and 600, the step to 1000 still costs 2 times, and the step to 600 costs 3."""
    ends = [*(level.fastest[0] for level in levels[:-1]), tip]
    for level, (start, end) in zip(levels[1:], pairwise(ends), strict=True):
        if left := line.ratio(start, end):
            # The commits of a merged branch share a level, and none can cost more than it did by itself.
            shared = len(level.losses) > 1
            for loss in level.losses:
                yield loss.commit, min(left, loss.time_ratio or left) if shared else left

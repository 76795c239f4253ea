"""Verdicts on equal programs on a simulated GPU, where each settles at one of two speeds 12% apart.

The times are drawn at random, and go through the sampling loop and the statistics that every command uses.
Each commit is judged as the first on its device, so no earlier night helps.
"""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import git

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.statistics import COMMIT_ALPHA, Judgement
from tilewatch.analysis.verdicts import Question
from tilewatch.crew.measures import Pairs, Rivals
from tilewatch.device.worker import Worker
from tilewatch.model.progress import Budget, Progress
from tilewatch.tracking.pairing import Sampling
from tilewatch.tracking.project import Project
from tilewatch.tracking.session import Session, open_session
from tilewatch.workloads.dense.layer import DenseLayer

_SPEEDS, _NOISE = (1.0, 1.12), 0.002
_SETTINGS = '[runner]\ncommand = ["{python}", "runner.py"]\npaths = ["runner.py"]\n'
# It only gives the session a device. No program is ever loaded.
_RUNNER = """\
from tilewatch.serving import serve
serve({"name": "Simulated GPU", "kind": "gpu", "driver": "none"}, None)
"""


@dataclass(frozen=True)
class _MadeUp(Rivals):
    draw: random.Random
    speeds: tuple[float, float] | None  # of the whole process

    def pairs(self, worker: Worker, count: int) -> Pairs:
        """The loop loads both programs again before each call."""
        draw = self.draw
        speeds = self.speeds or _two_speeds(draw)
        return [(speeds[0] * draw.gauss(1, _NOISE), speeds[1] * draw.gauss(1, _NOISE)) for _ in range(count)]


def _two_speeds(draw: random.Random) -> tuple[float, float]:
    return draw.choice(_SPEEDS), draw.choice(_SPEEDS)


class _TwoSpeeds(Sampling):
    def __init__(self, session: Session, draw: random.Random, *, by_load: bool) -> None:
        super().__init__(session, Evidence(session.project.threshold))
        self._draw, self._by_load = draw, by_load
        self._of_processes: dict[int, tuple[float, float]] = {}

    def rivals(self, question: Question) -> Rivals:
        if self._by_load:
            return _MadeUp((), self._draw, None)
        process = len(self.evidence.paired_runs(question.layer.key, question.before, question.after))
        return _MadeUp((), self._draw, self._of_processes.setdefault(process, _two_speeds(self._draw)))


def two_speed_verdicts(root: Path, commits: int, layers: int, *, by_load: bool) -> Iterator[Counter[str]]:
    """Of each commit. Without `by_load`, a speed holds for all that one process runs."""
    git.Repo.init(root)
    (root / "tilewatch.toml").write_text(_SETTINGS)
    (root / "runner.py").write_text(_RUNNER)
    shapes = [
        DenseLayer(name=f"layer{m}", op="matmul", dtype="f32", m=m, n=8, k=8) for m in range(1, layers + 1)
    ]
    questions = [Question(layer, "before", "after", COMMIT_ALPHA / layers) for layer in shapes]
    draw = random.Random(0)
    with open_session(Project(root), Budget(), Progress(), to_disk=False) as session:
        for _ in range(commits):
            session.writer.on_record.paired_runs.clear()
            sampling = _TwoSpeeds(session, draw, by_load=by_load)
            sampling.run(questions)
            judgements = (sampling.evidence.judgement(layer.key, "before", "after") for layer in shapes)
            yield Counter(_word_for(judgement) for judgement in judgements if judgement)


def _word_for(judgement: Judgement) -> str:
    return "no loss" if judgement.rules_out_loss and not judgement.decided else judgement.verdict

import shutil
from pathlib import Path

from tests.tools import need

EXAMPLE = Path(__file__).parents[2] / "examples/c-heuristics"


def test_heuristics_in_c_are_built_and_judged_at_each_commit(lab, fake):
    need("cc")
    shutil.rmtree(lab.root / ".git")
    shutil.rmtree(lab.root / "heuristics")
    shutil.copytree(EXAMPLE, lab.root, dirs_exist_ok=True)
    lab.git("init")
    lab.layers({"a": 64})
    source = (EXAMPLE / "heuristics/choose.c").read_text()

    def commit(text):
        lab.write("heuristics/choose.c", text)
        return lab.commit()

    commit(source)
    commit(f"{source}/* a comment */\n")
    unbuilt = commit(f"{source}syntax error")
    commit(source)
    untiled = commit(source.replace("PER_THREAD = 4", "PER_THREAD = 1").replace("THREAD = 8", "THREAD = 1"))

    done = lab("run", "--suite", "layers.csv", "--device", "cpu", "--json")

    assert done.status == 1
    assert set(done.rows("commit", "layer", "verdict", "status")) == {
        (unbuilt, None, "broken", "fixed"),
        (untiled, "a", "regressed", "open"),
    }
    assert lab.git("status", "--porcelain") == ""

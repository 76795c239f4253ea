"""An edit to a team's own kernel, on real OpenCL."""

from importlib.resources import files

STARTER = files("tilewatch.commands.adoption") / "kernel_starter"
SETTINGS = """suite = "layers.csv"
[heuristics]
paths = ["kernels"]
command = ["{python}", "kernels/choose.py"]
"""
DELAY = "for (volatile int idle = 0; idle < 5000; idle++) {}"


def test_a_source_cause_comes_with_the_kernel_s_diff(lab):
    source = (STARTER / "gemm.cl").read_text()
    lab.layers({"a": 64})
    lab.write("tilewatch.toml", SETTINGS)
    lab.write("kernels/choose.py", (STARTER / "choose.py").read_text())
    lab.write("kernels/gemm.cl", source)
    lab.commit()
    lab.write("kernels/gemm.cl", source.rstrip().removesuffix("}") + f"{DELAY}\n}}\n")
    lab.write("kernels/a_long_note.txt", "No kernel includes this.\n" * 50)
    lab.commit()
    [finding] = lab("run", "HEAD^!", "--json").findings
    assert (finding["verdict"], finding["cause"]) == ("regressed", ["source"])
    assert f"+{DELAY}" in finding["source_diff"]
    assert f"+{DELAY}" in lab("report", "--all", "--format=md").out.partition("source, for a")[2]
    report = lab("report", "--all").out
    assert report.count(f"+{DELAY}") == 1
    assert "No kernel includes" not in report and "The other edits: git diff" in report

"""Runs the workflows' own shell steps, with a local repository standing in for GitHub."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

WORKFLOWS = Path(__file__).parents[2] / "examples/github"


def steps(workflow):
    jobs = yaml.safe_load((WORKFLOWS / workflow).read_text())["jobs"]
    return [step for job in jobs.values() for step in job["steps"] if "run" in step]


def shell(script, folder, **variables):
    environment = os.environ | {"RESULTS_BRANCH": "results", "GIT_CONFIG_GLOBAL": os.devnull} | variables
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=environment, check=True)


@pytest.mark.parametrize("workflow", ["nightly.yml", "pull-request.yml"])
def test_no_expression_is_pasted_into_a_script(workflow):
    assert {"${{" in step["run"] for step in steps(workflow)} == {False}


def test_nights_build_on_each_other_and_devices_merge(tmp_path):
    script = {step["name"]: step["run"] for step in steps("nightly.yml")}
    shell(
        "git init -q origin; git -C origin -c user.name=a -c user.email=a@b commit -qm a --allow-empty",
        tmp_path,
    )

    def clone(name, *options):
        subprocess.run(
            ["git", "clone", "-q", *options, (tmp_path / "origin").as_uri(), tmp_path / name], check=True
        )
        return tmp_path / name

    for night, devices in enumerate([("mali", "rtx"), ("mali",), ("rtx",)]):
        packed = tmp_path / f"temp{night}/packed"
        packed.mkdir(parents=True)
        for device in devices:
            measure = f"echo {night} >> .asv/results/{device}; touch .asv/evidence/{device}{night}"
            job = "\n".join([script["Restore earlier results"], measure, script["Pack results"]])
            shell(job, clone(f"{device}{night}"), TILEWATCH_MACHINE=device, RUNNER_TEMP=str(packed))
        store = clone(f"store{night}", "--depth=1")
        shell(script["Merge and store results"], store, RUNNER_TEMP=str(packed.parent))

    merged = clone("reader", "--branch=results") / ".asv"
    assert {path.name: path.read_text() for path in merged.glob("results/*")} == {
        "mali": "0\n1\n",
        "rtx": "0\n2\n",
    }
    assert {path.name for path in merged.glob("evidence/*")} == {"mali0", "mali1", "rtx0", "rtx2"}

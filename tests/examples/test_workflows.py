"""Runs the workflows' own shell steps, with a local repository standing in for GitHub."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.tools import need

WORKFLOWS = Path(__file__).parents[2] / "examples/github"


def read(workflow):
    return yaml.safe_load((WORKFLOWS / workflow).read_text())


def steps(workflow):
    return [step for job in read(workflow)["jobs"].values() for step in job["steps"] if "run" in step]


def shell(script, folder, **variables):
    environment = os.environ | {"RESULTS_BRANCH": "results", "GIT_CONFIG_GLOBAL": os.devnull} | variables
    subprocess.run([need("bash"), "-eo", "pipefail", "-c", script], cwd=folder, env=environment, check=True)


@pytest.mark.parametrize("workflow", ["nightly-device.yml", "pull-request.yml"])
def test_no_expression_is_pasted_into_a_script(workflow):
    assert {"${{" in step["run"] for step in steps(workflow)} == {False}


def test_actionlint_accepts_them(tmp_path):
    need("actionlint")
    shutil.copytree(WORKFLOWS, tmp_path / ".github/workflows")
    shell("git init -q; actionlint", tmp_path)


def test_no_device_waits_for_another():
    nightly, device = read("nightly.yml"), read("nightly-device.yml")
    (each,) = nightly["jobs"].values()
    assert "matrix.device" in each["concurrency"]
    assert not any("concurrency" in part for part in (nightly, device, *device["jobs"].values()))
    assert device["jobs"]["measure"]["permissions"] == {"contents": "read"}


def test_nights_build_on_each_other_and_devices_merge(tmp_path):
    script = {step["name"]: step["run"] for step in steps("nightly-device.yml")}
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
        (packed := tmp_path / f"temp{night}").mkdir()
        for device in devices:
            measure = f"echo {night} >> .asv/results/{device}; touch .asv/evidence/{device}{night}"
            job = "\n".join([script["Restore earlier results"], measure, script["Pack results"]])
            shell(job, clone(f"{device}{night}"), TILEWATCH_MACHINE=device, RUNNER_TEMP=str(packed))
        (store := tmp_path / "store.sh").write_text(script["Merge and store results"])
        first, *others = (
            f"cd {clone(f'store-{device}{night}', '--depth=1')}; TILEWATCH_MACHINE={device} bash -e {store}"
            for device in devices
        )
        for other in others:  # it gets in just before the first device's push
            hook = tmp_path / f"store-{devices[0]}{night}/.git/hooks/pre-push"
            hook.write_text(f'#!/bin/sh\nrm "$0"; {other}')
            hook.chmod(0o755)
        shell(first, tmp_path, RUNNER_TEMP=str(packed))

    merged = clone("reader", "--branch=results") / ".asv"
    assert {path.name: path.read_text() for path in merged.glob("results/*")} == {
        "mali": "0\n1\n",
        "rtx": "0\n2\n",
    }
    assert {path.name for path in merged.glob("evidence/*")} == {"mali0", "mali1", "rtx0", "rtx2"}

"""Prints a requirements file with the lowest version that pyproject.toml allows of each dependency.

They are pinned, since a resolver that only prefers low versions passes over a bound that cannot be installed.
"""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    project, backend = settings["project"], settings["build-system"]["requires"]
    extras = project["optional-dependencies"]
    for requirement in project["dependencies"] + extras["cluster"] + extras["onnx"] + backend:
        versions, semicolon, marker = requirement.partition(";")
        print(versions.replace(">=", "==") + semicolon + marker)

"""Installs programs from conda-forge without conda: `conda_install.py FOLDER PACKAGE...`."""

import sys
import tempfile
from pathlib import Path

from tilewatch.device.opencl.conda import Packages

if __name__ == "__main__":
    folder, names = Path(sys.argv[1]).absolute(), sys.argv[2:]
    with tempfile.TemporaryDirectory() as cache:
        packages = Packages("conda-forge", names, Path(cache))
        print(f"Downloading {packages.describe()}")
        packages.install(folder, folder)

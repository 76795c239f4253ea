"""The script that Streamlit runs for every view."""

import os
from pathlib import Path

import streamlit as st

from tilewatch.records.archive import Archive
from tilewatch.records.folders import Folders
from tilewatch.wording import finding_line

archive = Archive.open(Folders.around(Path(os.environ.get("TILEWATCH_DASHBOARD_ROOT", ".")).absolute()))
st.title("tilewatch")
for finding in archive.findings:
    if finding.failing:
        st.text(f"{archive.commits[finding.commit].label} {finding_line(finding)}")

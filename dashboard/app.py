"""The script that Streamlit runs for every view."""

import importlib.util
import sys
from pathlib import Path

# In a wheel this folder is not on the import path, and the user's project may have its own `dashboard`.
if "dashboard" not in sys.modules:
    spec = importlib.util.spec_from_file_location("dashboard", Path(__file__).with_name("__init__.py"))
    assert spec
    sys.modules["dashboard"] = importlib.util.module_from_spec(spec)

from dashboard.shell import show_dashboard

show_dashboard()

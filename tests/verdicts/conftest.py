import pytest


@pytest.fixture(autouse=True)
def _only_logic(heuristics_here):
    """These histories have hundreds of commits."""

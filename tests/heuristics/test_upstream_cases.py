import pytest

from heuristics.intel.settings import Settings
from heuristics.intel.walk_order import legal_order, select
from tests.heuristics.upstream import mismatches, read_cases


@pytest.mark.parametrize("name", ["conv", "matmul", "fallback", "mali_table", "valhall"])
def test_choices_match_upstream(name):
    assert mismatches(name) == []


@pytest.mark.parametrize("name", ["conv_before", "fallback_before", "valhall_before"])
def test_the_cases_tell_old_behaviour_from_new(name):
    assert mismatches(name)


@pytest.mark.parametrize(("given", "expected"), read_cases("walk_order"))
def test_walk_order_matches_upstream(given, expected):
    assert given.keys() <= {"size", *Settings._fields}
    walk = select(given["size"], Settings().overridden(given))
    assert {"layout": walk.layout, "walk_order": walk.order, "hardware_ids": walk.hardware_ids} == expected


@pytest.mark.parametrize(("given", "expected"), read_cases("walk_order_legality"))
def test_legality_matches_upstream(given, expected):
    assert legal_order(given["size"], *given["ranks"][:2]) == expected["walk_order"]

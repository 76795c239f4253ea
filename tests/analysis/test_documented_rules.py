import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_documented_rule_is_a_function_of_that_name_and_each_rule_of_the_walk_is_documented():
    table = (ROOT / "docs/verdicts.md").read_text().partition("| Rule |")[2].partition("\n\n")[0]
    rules = {name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    functions = {
        path.stem: set(re.findall(r"^def ([a-z]\w*)", path.read_text(), re.MULTILINE))
        for path in (ROOT / "tilewatch/analysis").glob("*.py")
    }
    assert functions["baselines"] - {"follow", "is_walked"} <= rules <= set().union(*functions.values())

"""The heuristics command and the runner that tilewatch brings for a team's Python calls."""

"""A scratch repository with a history to find regressions in."""

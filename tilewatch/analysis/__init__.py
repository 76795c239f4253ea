"""Pure functions from choices and measurements to verdicts, trends and events."""

"""Runners, and the child processes in which they check and time programs."""

"""Logs in which a library writes one line for each call."""

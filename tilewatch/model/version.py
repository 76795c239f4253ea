"""The release of tilewatch."""

__version__ = "0.1.0"

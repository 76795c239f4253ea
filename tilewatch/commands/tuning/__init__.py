"""The search for the fastest program of each layer."""

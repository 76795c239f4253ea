"""What `run`, `report`, `compare` and `bisect` print."""

"""What runs in the team's own Python, 3.10 or later. It has NumPy, and nothing else that tilewatch needs."""

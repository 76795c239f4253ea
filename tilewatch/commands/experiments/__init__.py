"""`time` and `sweep`: measurements of one layer at one revision, which judge no commit."""

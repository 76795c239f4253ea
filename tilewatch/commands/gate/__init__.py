"""`tilewatch compare` and `tilewatch bisect`, which judge one range of commits."""

"""`tilewatch run`: records and judges a history, exports it to asv, and announces regressions."""

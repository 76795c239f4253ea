"""asv's results folder: writing ours, and browsing anyone's."""

"""From a commit's patch to the lines that changed one layer's program."""

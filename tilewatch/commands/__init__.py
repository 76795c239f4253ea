"""The work behind each command. Arguments and printing are in `cli`."""

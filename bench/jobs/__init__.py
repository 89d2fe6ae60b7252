"""One file for each command: its stages, in order."""

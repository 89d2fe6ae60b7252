"""From what a program did, as its hook recorded it, to a scenario."""

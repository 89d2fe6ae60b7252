"""Generated deployment code."""

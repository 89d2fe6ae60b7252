"""Compare, bisect and history."""

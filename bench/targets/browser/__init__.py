"""Browsers as Targets: one that bench starts, or one in which the user opens an address."""

"""Slow patterns that exporters leave in a model. Each file finds one and repairs it."""

"""Analyse a model, repair it, and build its variants."""

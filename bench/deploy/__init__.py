"""Deployment files, generated from the Plan that was measured."""

"""Dashboards, and the words and figures that they share with the terminal."""

"""Machines that exist only as formulas."""

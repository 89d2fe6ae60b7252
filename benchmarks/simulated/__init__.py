"""A large machine that exists only as formulas."""

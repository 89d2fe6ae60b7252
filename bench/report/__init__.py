"""Results in words and as pages."""

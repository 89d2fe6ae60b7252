"""Other tuners, and the ground truth that they are scored against."""

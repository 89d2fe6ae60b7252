"""Other tuners, and a judge of them all."""

"""Sample heats, keep them as evidence, and take every decision that rests on timings."""

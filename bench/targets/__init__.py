"""Where a Plan runs: the Target contract, this machine, and the workers that run on it."""

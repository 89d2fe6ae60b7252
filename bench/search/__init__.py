"""The search space, and which Config of it to screen next."""

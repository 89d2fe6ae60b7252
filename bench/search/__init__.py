"""The search space, screening with Optuna, and confirmation."""

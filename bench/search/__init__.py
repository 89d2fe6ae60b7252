"""The search space, the Optuna loop and confirmation."""

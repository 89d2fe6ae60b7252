"""The search space, and the Optuna studies, sampler and pruner that choose what to screen."""

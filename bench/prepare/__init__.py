"""From a scenario and flags to Plans that are ready to run."""

"""Does a Plan give the original's answers? `check.QualityCheck` says so, for every command."""

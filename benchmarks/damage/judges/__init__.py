"""Each task's own metric, computed in plain ORT. Nothing here imports bench."""

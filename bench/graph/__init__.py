"""Static analysis, diffs and per-layer tensors."""

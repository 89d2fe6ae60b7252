"""The models. Each function that returns a `Kind` builds one, with its samples, its gates and its variants."""

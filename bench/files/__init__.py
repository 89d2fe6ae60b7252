"""Atomic writes, which files are bench's own, the cache, limits on what is read, and keeping secrets out."""

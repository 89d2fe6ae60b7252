"""Atomic writes, the cache, limits on what is read, and keeping secrets out of what is written."""

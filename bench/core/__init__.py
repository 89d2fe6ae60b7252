"""The shared nouns. Imports nothing else of bench."""

"""The shared nouns and the Provider contract. Imports nothing else of bench."""

"""Parse arguments, call the library, print. Each command imports the library late, so that `--help` is quick."""

"""Parse arguments, call the library, print. Commands import the library late, so that --help is quick."""

"""Python environments that hold ORT wheels, and the providers that work in them."""

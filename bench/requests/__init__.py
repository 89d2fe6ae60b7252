"""What a user waits for. `kinds` lists the kinds of request, and each kind has a module."""

"""The user's samples and generated inputs, made into requests."""

"""ORT profile JSON to pandas."""

"""Speed targets, measured side by side."""

"""A board or a phone as a Target, reached with the system's `ssh` or `adb`."""

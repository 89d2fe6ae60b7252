"""Which ORT releases can read a model, from their limits. No API gives these; a load error states them."""

# The first release known to take each IR version and opset. Between 1.28 and 1.32 it is not known.
LIMITS = (
    ("1.17", 9, 20),
    ("1.18", 10, 21),
    ("1.21", 10, 22),
    ("1.23", 11, 23),
    ("1.24", 13, 25),
    ("1.25", 13, 26),
    ("1.32", 14, 28),
)


def oldest_release(ir_version: int, opset: int) -> str | None:
    """The oldest release from 1.17 on that can read such a model, or None where no known release can."""
    return next((release for release, most_ir, most in LIMITS if ir_version <= most_ir and opset <= most), None)

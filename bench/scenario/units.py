"""Quantities as people type them. Each parser raises ValueError with the reason."""

import math
import re
from functools import partial

SECONDS = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "second": 1.0, "seconds": 1.0}
SECONDS |= {"m": 60.0, "min": 60.0, "minute": 60.0, "minutes": 60.0, "h": 3600.0, "hour": 3600.0, "hours": 3600.0}
SECONDS |= {"secs": 1.0, "mins": 60.0, "hr": 3600.0, "hrs": 3600.0, "d": 86400.0, "day": 86400.0, "days": 86400.0}
MILLISECONDS = {unit: 1e3 * factor for unit, factor in SECONDS.items()}
MEGABYTES = {"kb": 1e-3, "mb": 1.0, "gb": 1e3, "kib": 2**10 / 1e6, "mib": 2**20 / 1e6, "gib": 2**30 / 1e6}
MEGABYTES |= {"mi": 2**20 / 1e6, "gi": 2**30 / 1e6}
MOST_AXES = 64  # Numpy's limit.
PER_SECOND = {"": 1.0, "/s": 1.0, "rps": 1.0, "qps": 1.0, "/min": 1 / 60, "/h": 1 / 3600}


def _quantity(typed: object, units: dict[str, float], example: str) -> float:
    match = re.fullmatch(r"((?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?)\s*+(\S*)", str(typed).strip().lower())
    if match and not match[2] and "" not in units:
        raise ValueError(f"{typed} has no unit. Write it like {example}.")
    if not match or match[2] not in units:
        raise ValueError(f"cannot read '{typed}'. Write it like {example}.")
    value = float(match[1]) * units[match[2]]
    if not 0 < value < math.inf:
        raise ValueError(f"{typed} must be above zero and finite.")
    return value


seconds = partial(_quantity, units=SECONDS, example="90s or 2min")
milliseconds = partial(_quantity, units=MILLISECONDS, example="25ms")
megabytes = partial(_quantity, units=MEGABYTES, example="500MB or 2GiB")
per_second = partial(_quantity, units=PER_SECOND, example="20 or 20/s")
share = partial(_quantity, units={"%": 0.01}, example="2%")
fraction = partial(_quantity, units={"%": 0.01, "": 1.0}, example="99% or 0.99")


def allowance(typed: object) -> float:
    """A fraction that may be zero."""
    if re.fullmatch(r"0*\.?0+ *%?", str(typed).strip()):
        return 0.0
    return _quantity(typed, {"%": 0.01, "": 1.0}, "1% or 0.01")


def factor(typed: object) -> float:
    over, _, under = str(typed).partition("/")
    return _quantity(over, {"": 1.0}, "1/255 or 0.5") / _quantity(under or 1, {"": 1.0}, "1/255 or 0.5")


def hertz(typed: object) -> int:
    return round(_quantity(typed, {"": 1.0, "hz": 1.0, "k": 1e3, "khz": 1e3}, "16000 or 16kHz"))


def shape(typed: object) -> tuple[int, ...]:
    """`1x3x224x224`, `1,3,224,224` or a list. An empty one is a scalar."""
    text = ",".join(map(str, typed)) if isinstance(typed, list | tuple) else str(typed).strip().strip("[]()").strip()
    sizes = re.split(r"\s*[x\N{MULTIPLICATION SIGN},]\s*", text.lower()) if text else []
    if not all(size.isdecimal() and len(size) < 20 for size in sizes) or len(sizes) > MOST_AXES:
        raise ValueError(f"'{typed}' is not a shape. Write whole numbers, such as 1x3x224x224, or [] for a scalar.")
    return tuple(map(int, sizes))

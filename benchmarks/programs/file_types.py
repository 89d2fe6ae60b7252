"""Magika as it comes, on files of Python's library. It prints their types, and the time that took to stderr."""

import os
import sys
import time
from pathlib import Path

from magika import Magika

magika, began = Magika(), time.perf_counter()
for path in sorted(Path(os.__file__).parent.glob("*.py"))[:120]:
    print(magika.identify_path(path).output.label)
print(time.perf_counter() - began, file=sys.stderr)

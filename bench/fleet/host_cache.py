"""Where a host keeps the files that it was sent, and its jobs."""

from pathlib import Path

from bench.core.cache import Kind
from bench.core.disk import cache_dir

CONTENT, ARCHIVE, ANSWER = "content", "run.zip", "answer.json"
PIECE_BYTES = 1 << 22


def received(digest: str) -> Path:
    return cache_dir(Kind.RECEIVED) / digest


def job_folder(key: str) -> Path:
    return cache_dir(Kind.JOBS) / key

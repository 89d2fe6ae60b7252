"""The replies of a worker, which bench checks against these types. Its messages are the methods of `serve.Worker`."""

from __future__ import annotations

from typing import Any, TypedDict

VERSION = 1


class RuntimeFacts(TypedDict):
    distributions: list[str]
    version: str
    providers: list[str]
    plugins: list[str]
    config_keys: list[str]


class ProviderFacts(TypedDict):
    devices: list[str]
    unknown_keys: list[str]


class Duration(TypedDict):
    seconds: float


class Preparation(TypedDict, total=False):
    environment_seconds: float
    """The time to make ORT's environment, where that is not part of importing ORT."""


class Loaded(Duration, Preparation):
    output_shapes: dict[str, dict[str, list[int]]]


class CallerTimes(TypedDict):
    latency_ns: list[int]
    token_ns: list[int]
    elapsed_s: float


class Times(TypedDict):
    cpu_s: float | None
    callers: list[CallerTimes]


class PacedCallerTimes(CallerTimes):
    served: list[int]
    busy_s: float
    full_s: float
    full_requests: int


class PacedTimes(TypedDict):
    cpu_s: float | None
    callers: list[PacedCallerTimes]


class SessionTimes(TypedDict):
    seconds: dict[str, float]


class Bandwidth(TypedDict):
    bytes_per_s: float


class NamedTensors(TypedDict):
    names: list[str]
    tensors: list[Any]


class ProcessFacts(TypedDict):
    peak_bytes: int | None
    masks: list[list[int]]
    memory_policy: str | None
    pages_by_node: dict[str, int]
    assignment: list[list[str]]


class Profiles(TypedDict):
    files: dict[str, str]
    assignment: list[list[str]]

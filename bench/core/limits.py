"""The limits on what bench takes on. Each lies far above real use, and docs/limits.md lists the main ones."""

from bench.core.errors import BenchError

SCENARIO_BYTES = 1_000_000
SCENARIO_DEPTH = 32
# With every alias written out.
SCENARIO_VALUES, SCENARIO_CHARACTERS = 500_000, 10_000_000
MIX_ENTRIES = 1_000
MODELS, REQUEST_CALLS = 64, 1_000
TOKENS, PROMPT_LENGTHS = 2_000_000, 16
STREAMS, CHUNKS = 100_000, 100_000

TENSOR_ELEMENTS = 500_000_000
GENERATED_ELEMENTS = 2_000_000_000
SAMPLE_BYTES = 4_000_000_000
DATA_FILES, DATA_ROWS, LINE_CHARACTERS = 2_000_000, 20_000_000, 50_000_000
IMAGE_SIDE, AUDIO_SECONDS = 8_192, 3_600

BODIES, BODY_BYTES = 2_000, 500_000_000

SEARCH_COMBINATIONS = 1_000_000_000
SEARCH_LAYOUTS = 5_000

TRACE_BYTES = 4_000_000_000
TRACE_EVENTS = 4_000_000

RECORD_BYTES = 100_000_000
CPU_ID = 65_535


def require_within(limit: int, size: int, what: str, unit: str, step: str) -> None:
    if size > limit:
        raise BenchError("too_large", f"{what} has {size:,} {unit}, and the limit is {limit:,}. {step}")

"""The options that every provider shares. Their defaults are ORT's own."""

from dataclasses import dataclass

from bench.core.config import Config, Option, Value, show
from bench.core.metric import OBJECTIVES, START_TIMES, Metric
from bench.core.variant import FORMAT_OPTIONS, GRAPH_OPTIONS, PRECISION_OPTIONS

GRAPH_LEVELS = {
    "disabled": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# A Plan leaves these out. An export writes them all, since the defaults of Triton and Node are not Python's.
ORT_DEFAULTS: dict[str, Value] = {
    "intra_op_num_threads": 0,
    "inter_op_num_threads": 0,
    "execution_mode": "ORT_SEQUENTIAL",
    "graph_optimization_level": "ORT_ENABLE_ALL",
    "enable_cpu_mem_arena": True,
    "enable_mem_pattern": True,
}
OFF = dict.fromkeys(("off", "no", "false"), "none")
AFFINITIES = ("none", "cores", "cache", "node", "performance")


def _has_intra_pool(config: Config) -> bool:
    return config["intra_threads"] != 1


def _is_parallel(config: Config) -> bool:
    return config["execution_mode"] == "parallel"


def _spins(config: Config) -> bool:
    return _has_intra_pool(config) and config["spinning"] is True


FORCE_SPINNING_STOP = Option(
    "force_spinning_stop",
    False,
    "A session's threads stop spinning when its call ends, and leave the CPUs to other work.",
    when=lambda config: bool(config.get("spinning")) and not config.get("global_thread_pool"),
    helps=(Metric.CPU_TIME,),
)
COMMON_OPTIONS = (
    Option("replicas", 1, "The number of processes that share the machine, each with its own session.", maximum=4096),
    Option("intra_threads", 0, "Intra-op threads, which parallelize one operator. 0 is ORT's default.", maximum=4096),
    Option("affinity", "none", "Which CPUs the threads may run on.", allowed=AFFINITIES, aliases=OFF),
    Option("numa", "none", "The NUMA memory policy.", allowed=("none", "local", "interleave"), aliases=OFF),
    Option(
        "execution_mode",
        "sequential",
        "Whether independent nodes run at the same time.",
        allowed=("sequential", "parallel"),
        aliases={"ort_sequential": "sequential", "ort_parallel": "parallel"},
    ),
    Option("inter_threads", 0, "Inter-op threads, which run nodes in parallel.", maximum=4096, when=_is_parallel),
    Option(
        "spinning",
        True,
        "Whether idle threads spin while they wait for work.",
        when=lambda config: _has_intra_pool(config) or _is_parallel(config),
        helps=(Metric.CPU_TIME, Metric.THROUGHPUT, Metric.TOKEN_THROUGHPUT),
    ),
    Option(
        "spin_duration_us",
        0,
        "How long an idle thread spins. 0 is ORT's fixed count, some tens of milliseconds.",
        when=_spins,
        helps=(Metric.CPU_TIME,),
    ),
    Option(
        "spin_backoff_max",
        0,
        "A spinning thread pauses up to this many times between polls. 0 is ORT's single pause.",
        maximum=64,
        when=_spins,
    ),
    FORCE_SPINNING_STOP,
    Option("dynamic_block_base", 0, "Split work into shrinking chunks. 0 is off.", when=_has_intra_pool),
    Option("denormal_as_zero", False, "Treat denormal floats as zero."),
    Option(
        "graph_optimization",
        "all",
        "ORT's graph optimization level.",
        allowed=tuple(GRAPH_LEVELS),
        aliases={name.lower(): level for level, name in GRAPH_LEVELS.items()}
        | dict.fromkeys(["none", *OFF], "disabled"),
        helps=START_TIMES,
    ),
    Option("memory_arena", True, "Use ORT's CPU memory arena.", helps=(Metric.MEMORY,)),
    Option(
        "arena_shrinkage",
        False,
        "Give the unused parts of that arena back after each call.",
        when=lambda config: bool(config["memory_arena"]),
        helps=(Metric.MEMORY,),
    ),
    Option(
        "memory_pattern",
        True,
        "Allocate one block for all the tensors of a call.",
        when=lambda config: not _is_parallel(config),
        helps=(Metric.MEMORY,),
    ),
    Option(
        "disable_prepacking",
        False,
        "Do not prepack weights for the CPU kernels.",
        helps=(Metric.MEMORY, *START_TIMES),
    ),
    Option("gelu_approximation", False, "Compute Gelu with tanh.", lossy=(True,)),
    Option("lut_gemm", False, "MatMulNBits' lookup-table kernel, for 2-bit weights.", lossy=(True,), helps=OBJECTIVES),
    Option("bf16_fast_math", False, "Multiply float matrices in bf16, on Arm.", lossy=(True,), helps=OBJECTIVES),
    *GRAPH_OPTIONS,
    *PRECISION_OPTIONS,
    *FORMAT_OPTIONS,
    Option(
        "max_batch", 1, "The most waiting requests in one call. Needs `batch` and a load, or a server.", maximum=4096
    ),
    Option(
        "max_wait_us",
        0,
        "How long the batcher waits for a batch to fill.",
        maximum=10_000_000,
        when=lambda config: config["max_batch"] != 1,
    ),
)

# For a scenario with `models`.
SHARING_OPTIONS = (
    Option(
        "global_thread_pool",
        False,
        "One pool of threads for all sessions of a process.",
        # Python can give that pool only a size.
        when=lambda config: bool(config.get("spinning")) and not _is_parallel(config) and config["affinity"] == "none",
    ),
    FORCE_SPINNING_STOP,
    Option("shared_arena", False, "One memory arena for all sessions of a process.", helps=(Metric.MEMORY,)),
)
# These belong to a process, so no model has a value of its own.
PROCESS_OPTIONS = ("replicas", "affinity", "numa", "max_batch", "max_wait_us", "global_thread_pool", "shared_arena")

# Options that are session config entries, which ORT silently accepts even if it does not know them.
CONFIG_ENTRIES = {
    "spin_duration_us": "session.intra_op.spin_duration_us",
    "spin_backoff_max": "session.intra_op.spin_backoff_max",
    "disable_prepacking": "session.disable_prepacking",
    "gelu_approximation": "optimization.enable_gelu_approximation",
    "lut_gemm": "mlas.use_lut_gemm",
    "bf16_fast_math": "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "dynamic_block_base": "session.dynamic_block_base",
    "denormal_as_zero": "session.set_denormal_as_zero",
    "force_spinning_stop": "session.force_spinning_stop",
    "shared_arena": "session.use_env_allocators",
}
# What the binary of an ORT that has an option holds, for those that some releases lack.
MARKS = CONFIG_ENTRIES | {"global_thread_pool": "set_global_thread_pool_sizes"}
# The entries that switch the spinning of each pool.
SPINNING_ENTRIES = ("session.intra_op.allow_spinning", "session.inter_op.allow_spinning")
# These change only how threads wait and share work.
THREAD_ENTRIES = ("spin", "dynamic_block")
# And these only where tensors and weights lie.
MEMORY_ENTRIES = (CONFIG_ENTRIES["disable_prepacking"], CONFIG_ENTRIES["shared_arena"])


@dataclass(frozen=True)
class EntryOption(Option):
    """A config entry that a scenario lists values for. Its name is the key, and the empty value leaves it unset."""

    def parse(self, typed: Value) -> Value:
        return entry_text(typed)


def entry_text(typed: Value) -> str:
    """ORT takes 1 and 0 for on and off."""
    return {"true": "1", "false": "0"}.get(show(typed).lower(), show(typed))

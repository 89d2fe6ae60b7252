"""ORT's own CPU kernels."""

from collections.abc import Collection
from dataclasses import replace

from bench.core.config import Config, Option
from bench.core.machine import count_cores
from bench.core.metric import START_TIMES, Metric
from bench.core.plan import CPU_PROVIDER, Session
from bench.core.provider import Choices, Context, Provider, Stack
from bench.core.variant import FORMATS

HALF_ARITHMETIC = {"asimdhp", "avx512_fp16"}
# Layer normalization is one operator from this opset, and ORT fuses more around it.
MODERN_OPSET = 17
QUANTIZED_PRODUCTS = {"MatMulInteger", "QLinearMatMul", "QLinearConv", "MatMulNBits"}
# ORT prepacks the weights of these.
PRODUCTS = {"MatMul", "Gemm", "Attention", "LSTM", "GRU", *QUANTIZED_PRODUCTS}


class Cpu(Provider):
    name = "cpu"
    ort_name = CPU_PROVIDER
    computes_on_cpu = True
    uses_ort_threads = True
    own_options: tuple[Option, ...] = (
        replace(Provider().options["format"], allowed=FORMATS, helps=(*START_TIMES, Metric.MEMORY)),
    )

    def choices(self, context: Context) -> Choices:
        machine, operators, wanted = context.machine, context.operators, context.wanted
        cpus, multiplies = len(machine.allowed), bool(PRODUCTS & operators)
        # Between calls, spinning threads take CPU time. Beside a busy sibling of their core they slow it down too.
        idles = bool(context.workload.load.rate) or Metric.CPU_TIME in wanted
        shares_cores = count_cores(machine.usable) < cpus and any(metric.is_throughput for metric in wanted)
        formats = ("ort", "optimized", "ort_runtime")
        loading_counts = bool({Metric.MEMORY, *START_TIMES} & {*wanted})
        return {
            "graph_optimization": ("extended", "basic", "disabled"),
            "spinning": (False,),
            "spin_duration_us": (1000, 100),
            "force_spinning_stop": (idles,),
            "spin_backoff_max": (8,) if idles or shares_cores else (),
            "disable_prepacking": (multiplies and loading_counts,),
            "gelu_approximation": (bool({"Erf", "Gelu", "BiasGelu"} & operators),),
            "lut_gemm": (2 in context.weight_bits and "avx2" in machine.instruction_sets,),
            "bf16_fast_math": (bool({"MatMul", "Gemm"} & operators) and "bf16" in machine.instruction_sets,),
            "dynamic_block_base": (4,),
            "denormal_as_zero": (True,),
            "memory_arena": (False,),
            "arena_shrinkage": (Metric.MEMORY in wanted,),
            "memory_pattern": (False,),
            "format": ("external", *formats) if loading_counts else formats,
            "load_from": ("bytes",),
            "rewrite": ("fused", "slim") if context.is_transformer else ("slim",),
            "fixed_dims": (bool(context.workload.fixed_shapes),),
            "opset": (MODERN_OPSET,) if context.is_transformer and context.opset < MODERN_OPSET else (),
            "precision": self._precisions(context),
            "per_channel": (False,),
            "block_size": (32, 128, 64),
            "accuracy_level": (1,),
            "reduce_range": (machine.saturates_int8,),
            "calibration": ("percentile", "entropy") if context.has_convolutions else (),
            "execution_mode": ("parallel",) if cpus > 1 else (),
            "inter_threads": tuple(count for count in (2, 4) if count < cpus),
        }

    def _precisions(self, context: Context) -> list[str]:
        """Static ranges suit convolutions, and dynamic ones suit sequences."""
        operators, static = context.operators, ["int8_qdq", "int8_qoperator"]
        found = static if context.has_convolutions else []
        if context.workload.is_bound_by_weights:
            # Decoding is bound by the bytes of its weights, and 8-bit activations cost a language model much.
            return ["int8_weights", "int4_weights", "int8_dynamic"]
        is_dense = "Conv" not in operators and {"MatMul", "Gemm"} & operators
        if context.is_transformer or "LSTM" in operators or is_dense:
            found = ["int8_dynamic", "int8_weights", "int4_weights", *(found or static[:1])]
        if HALF_ARITHMETIC & set(context.machine.instruction_sets):
            found.append("fp16")
        return found

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        return True

    def session(self, config: Config, context: Context) -> Session:
        return Session()

"""AMD GPUs through ROCm."""

from packaging.version import Version

from bench.core.config import Config
from bench.core.machine import Machine
from bench.core.passing import PassingProvider, ort_option, ort_switch
from bench.core.plan import CACHE_DIR, ProviderEntry
from bench.core.provider import Choices, Context
from bench.core.variant import COMPILED, COMPILED_FORMAT

CACHE = "migraphx_model_cache_dir"


class MIGraphX(PassingProvider):
    name = "migraphx"
    ort_name = "MIGraphXExecutionProvider"
    own_options = (
        COMPILED_FORMAT,
        ort_option("migraphx.device_id", "The GPU."),
        *(
            ort_switch(f"migraphx.migraphx_{kind}_enable", f"1 computes in {kind}.", is_lossy=True)
            for kind in ("fp16", "bf16", "fp8", "int8")
        ),
        ort_switch("migraphx.migraphx_exhaustive_tune", "1 times every kernel while it compiles."),
        ort_option("migraphx.migraphx_mem_limit", "A cap on the arena of device memory, in bytes."),
        ort_option(f"migraphx.{CACHE}", "Where the compiled model is kept. bench gives one where ORT has the option."),
    )

    def ruled_out(self, machine: Machine) -> str | None:
        if machine.os == "linux" and "amd" in machine.accelerators:
            return None
        return "No AMD GPU was found. It needs Linux, and in a container /dev/kfd and /dev/dri."

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return ("onnxruntime-migraphx==1.27.1",)

    def remedy(self, error: str, machine: Machine) -> str:
        return (
            "It needs ROCm and MIGraphX from AMD, in the release that the wheel was built for. Check with `rocminfo`."
        )

    def choices(self, context: Context) -> Choices:
        return {f"migraphx.migraphx_{name}": ("1",) for name in ("fp16_enable", "bf16_enable", "exhaustive_tune")}

    def entry(self, config: Config, context: Context) -> ProviderEntry:
        entry = super().entry(config, context)
        has_cache = Version(context.runtime.version) >= Version("1.23") and config["format"] != COMPILED
        return entry.replace(options={CACHE: CACHE_DIR} | entry.options) if has_cache else entry

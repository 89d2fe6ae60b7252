"""A provider whose options keep ORT's names, and which passes on those that bench does not know."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from bench.core.config import Config, Option, Value
from bench.core.plan import CPU_PROVIDER, Call, Device, ProviderEntry, Session
from bench.core.provider import Context, ProgramOptions, Provider

# ORT's keys for graph capture, and its ways to say yes.
CAPTURE_KEYS, TRUE = ("enableGraphCapture", "enable_cuda_graph", "trt_cuda_graph_enable"), ("1", "true", "True")


def ort_option(name: str, words: str, lossy: tuple[str, ...] = ()) -> Option:
    """Text that ORT gets as it is. While it is empty, ORT's default holds."""
    return Option(name, "", words, lossy=lossy)


def ort_switch(name: str, words: str, is_lossy: bool = False) -> Option:
    """An option that is on or off. Several providers compare the text with "1", and would take "true" for off."""
    spellings = dict.fromkeys(("true", "on", "yes"), "1") | dict.fromkeys(("false", "off", "no"), "0")
    return Option(name, "", words, allowed=("", "0", "1"), aliases=spellings, lossy=("1",) if is_lossy else ())


class PassingProvider(Provider):
    plugin: ClassVar[tuple[str, str] | None] = None
    """The distribution and the module of its plug-in, for a runtime that does not hold it."""
    unknown: tuple[str, ...] = ()
    is_tried_when_named = True

    def take_keys(self, keys: Iterable[str], is_gated: bool) -> None:
        """Learn the option names that a scenario uses. Without `accuracy`, the output check judges all their values."""
        keys = [key for key in dict.fromkeys(keys) if key.startswith(f"{self.name}.")]
        known = {option.name: option for option in self.own_options}
        self.unknown = tuple(key for key in keys if key not in known)
        known |= {key: replace(known[key], lossy=()) for key in keys if key in known and not is_gated}
        passed_on = [ort_option(key, f"An option of {self.ort_name}.") for key in self.unknown]
        self.own_options = (*known.values(), *passed_on)

    def unchecked_keys(self) -> Sequence[str]:
        return [name.removeprefix(f"{self.name}.") for name in self.unknown]

    def read_options(self, given: Mapping[str, str], behind: Sequence[str]) -> ProgramOptions:
        """A switch that is spelled in another way stays so, since only the provider knows how it reads that."""
        found = super().read_options({}, behind)
        for key, value in given.items():
            option = self.options.get(f"{self.name}.{key}")
            if option and option.default == "" and (not option.allowed or value in option.allowed):
                found.settings[option.name] = value
            else:
                found.others[key] = value
        return found

    def passed(self, config: Config) -> dict[str, Value]:
        prefix = f"{self.name}."
        names = [option.name for option in self.own_options if option.name.startswith(prefix) and option.default == ""]
        return {name.removeprefix(prefix): config[name] for name in names if config.get(name, "") != ""}

    def entry(self, config: Config, context: Context) -> ProviderEntry:
        is_built_in = self.ort_name in context.runtime.providers
        module = self.plugin[1] if self.plugin and not is_built_in else None
        return ProviderEntry(name=self.ort_name, options=self.passed(config), module=module, device=self._index(config))

    def session(self, config: Config, context: Context) -> Session:
        return Session(providers=(self.entry(config, context), ProviderEntry(name=CPU_PROVIDER)))

    def device_choices(self, context: Context) -> Mapping[str, Sequence[Value]]:
        """One device of each model is worth trying."""
        return {f"{self.name}.device_index": [context.devices.index(each) for each in dict.fromkeys(context.devices)]}

    def conflict(self, config: Config, context: Context) -> str | None:
        call, index = self.call(config, context), self._index(config)
        if index and index >= len(context.devices):
            return f"there is no device {index}: {self.name} lists {len(context.devices)}"
        if call.graph_capture and not context.can_capture:
            return "a captured graph needs one shape, one caller, tensor outputs and no If or Loop"
        if call.io_binding and not context.tensor_outputs:
            return "I/O binding needs every output to be a numeric tensor"
        return None

    def call(self, config: Config, context: Context) -> Call:
        if not self.device_type:
            return Call()
        options, on_device = self.passed(config), context.workload.io == "device"
        capture = any(options.get(key) in TRUE for key in CAPTURE_KEYS)
        device_id = str(options.get("device_id", 0))
        return Call(
            io_binding=on_device or capture,
            device_type=self.device_type,
            device_id=int(device_id) if device_id.isdecimal() else 0,
            tensors_on_device=on_device,
            graph_capture=capture,
            # Nothing says that `synchronize_outputs` waits here, and on WebGPU it does not.
            waits_by="read_back",
        )

    def device(self, config: Config, context: Context) -> Device:
        listed = context.devices[self._index(config) :]
        return Device(kind="accelerator", name=f"{self.name}: {listed[0]}" if listed else self.name)

    def _index(self, config: Config) -> int:
        name = f"{self.name}.device_index"
        return 0 if name in self.unknown else int(config.get(name, 0))

"""How hot a device is, whether that holds its CPUs back, and waiting for it to cool."""

import re
import time
from dataclasses import dataclass
from functools import cached_property

from bench.core import clock
from bench.core.progress import Progress
from bench.targets.device.kernel import CPU, Kernel

ZONES, COOLERS = "/sys/class/thermal/thermal_zone*", "/sys/class/thermal/cooling_device*"
# A phone has dozens of zones, most of them for its battery, screen and radios.
CPU_ZONE = re.compile(r"cpu|soc|core|pkg|package|cluster|big|little|tsens|bcm|acpitz", re.IGNORECASE)
CLOCK_CAPS = f"{CPU}/cpufreq/policy*/scaling_max_freq"
# A Raspberry Pi's firmware throttles behind the kernel's back. These bits say that it does so now.
FIRMWARE, FIRMWARE_BITS = "/sys/devices/platform/soc*/*firmware/get_throttled", 0b1110
# Where a zone names no temperature from which it throttles, it is taken to be the Pi's. Lower ones guard against cold.
USUAL_LIMIT_C, LOWEST_LIMIT_C = 80.0, 45.0
# A heat starts at least this far below the limit.
MARGIN_C = 10.0
# Waiting ends once the temperature has not fallen by this much in this time, and after the longest wait.
STEP_C, STALL_S, LONGEST_S = 0.5, 10.0, 120.0
POLL_S = 1.0


@dataclass(frozen=True)
class Warmth:
    temperature_c: float | None
    margin_c: float
    """The least distance of any zone from its limit."""
    is_throttled: bool


class Thermal:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._highest_caps: dict[str, int] = {}
        self._margin_c, self._waits_for_clocks = MARGIN_C, True
        """What is worth waiting for. A device that stays warm while it is idle lowers these."""

    def read(self) -> Warmth:
        limits, coolers = self._sensors
        files = self._kernel.read([*limits, *coolers, CLOCK_CAPS, FIRMWARE]).files
        temperatures = {path: own for path in limits if (own := _celsius(files.get(path)))}
        margin_c = min((limits[path] - own for path, own in temperatures.items()), default=float("inf"))
        caps = {path: int(text) for path, text in files.items() if path.endswith("_max_freq") and text.isdigit()}
        self._highest_caps |= {path: max(cap, self._highest_caps.get(path, 0)) for path, cap in caps.items()}
        firmware = [int(text, 16) for path, text in files.items() if path.endswith("get_throttled")]
        is_throttled = (
            margin_c <= 0
            or any(files.get(path, "0") != "0" for path in coolers)
            or any(cap < self._highest_caps[path] for path, cap in caps.items())
            or any(bits & FIRMWARE_BITS for bits in firmware)
        )
        return Warmth(max(temperatures.values(), default=None), margin_c, is_throttled)

    def throttling(self) -> str | None:
        return "The device's CPU was throttled" if self.read().is_throttled else None

    def cool_down(self, progress: Progress) -> None:
        warmth = self.read()
        if self._is_cool(warmth):
            return
        progress.extra_time("Letting the device cool")
        began = fell_at = time.monotonic()
        widest_c = warmth.margin_c
        with clock.stopped():
            while not self._is_cool(warmth) and time.monotonic() - began < LONGEST_S:
                at = f", from {warmth.temperature_c:.0f} °C" if warmth.temperature_c else ""
                progress.stage(f"Letting the device cool{at}")
                time.sleep(POLL_S)
                warmth = self.read()
                if warmth.margin_c > widest_c + STEP_C:
                    widest_c, fell_at = warmth.margin_c, time.monotonic()
                elif time.monotonic() - fell_at > STALL_S:
                    self._margin_c = min(self._margin_c, warmth.margin_c - 4 * STEP_C)
                    self._waits_for_clocks = not warmth.is_throttled

    def _is_cool(self, warmth: Warmth) -> bool:
        return warmth.margin_c >= self._margin_c and not (warmth.is_throttled and self._waits_for_clocks)

    @cached_property
    def _sensors(self) -> tuple[dict[str, float], list[str]]:
        """The limit of each CPU zone by the file of its temperature, and the files of what slows CPUs to cool them."""
        files = self._kernel.read([f"{ZONES}/type", f"{ZONES}/trip_point_*_t*", f"{COOLERS}/type"]).files
        types = {path.removesuffix("/type"): text for path, text in files.items() if path.endswith("/type")}
        limits = {}
        for zone in (path for path, kind in types.items() if "thermal_zone" in path and CPU_ZONE.search(kind)):
            passive = [path for path, text in files.items() if path.startswith(f"{zone}/trip") and text == "passive"]
            trips = [_celsius(files.get(path.removesuffix("type") + "temp")) or 0.0 for path in passive]
            limits[f"{zone}/temp"] = min((own for own in trips if own >= LOWEST_LIMIT_C), default=USUAL_LIMIT_C)
        return limits, [f"{path}/cur_state" for path, kind in types.items() if "cooling" in path and "cpufreq" in kind]


def _celsius(millidegrees: str | None) -> float | None:
    """Some zones hold other things, such as a battery's charge in percent."""
    value = int(millidegrees) / 1e3 if millidegrees and millidegrees.isdigit() else 0.0
    return value if 1 <= value <= 150 else None

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core.cpulist import format_list
from bench.core.text import counted


def doctor(
    sysroot: Annotated[Path | None, Option(metavar="DIR", help="Read another machine's sys/ and proc/.")] = None,
    target: flags.Place = None,
    runtime: flags.Runtimes = None,
    offline: flags.Offline = False,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs.doctor import diagnose, diagnose_sysroot

    with showing_progress() as progress:
        diagnosis = diagnose_sysroot(sysroot) if sysroot else diagnose(runtime or (), offline, progress, target)
    summary = diagnosis.summary()
    if as_json:
        print_json(summary)
        return
    say("Machine", "bold")
    print_table([], [[f"  {label}", text] for label, text in _machine_rows(summary) if text])
    say("\nProviders", "bold")
    print_table([], [[f"  {name}", *_provider_row(found)] for name, found in summary["providers"].items()])
    print_warnings(diagnosis.warnings)


def _provider_row(found: dict[str, Any]) -> list[str]:
    devices = f", on {', '.join(found['devices'])}" if found["devices"] else ""
    return [found["status"], found["reason"] or found["runtime"] + devices]


def _machine_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    cpu, memory, nvidia, unknown = summary["cpu"], summary["memory"], summary["nvidia"], summary["unknown"]
    hybrid = f"performance {format_list(cpu['performance'])}; efficiency {format_list(cpu['efficiency'])}"
    limit = f", limited to {memory['limit_mb']:,.0f} MB" if memory["limit_mb"] else ""
    nodes = "; ".join(f"{node['id']}: CPUs {format_list(node['cpus']) or 'none'}" for node in cpu["numa_nodes"])
    policy = f"nodes {format_list(memory['allowed_nodes'])}"
    no_quota = "" if unknown else "none"
    rows = [
        ("system", f"{summary['os']} on {summary['arch']}"),
        ("engine", summary["engine"]),
        ("processor", cpu["model"]),
        ("CPUs", f"{cpu['logical']} logical, on {counted(cpu['cores'], 'core')}"),
        ("sockets", str(cpu["sockets"])),
        ("core kinds", hybrid if cpu["efficiency"] else ""),
        ("highest clocks", "; ".join(f"{own['mhz']} MHz on {format_list(own['cpus'])}" for own in cpu["clocks"])),
        ("temperature", f"{cpu['temperature_c']:.0f} °C" if cpu["temperature_c"] else ""),
        ("cache domains", "; ".join(map(format_list, cpu["cache_domains"]))),
        ("processor groups", " and ".join(f"{size} CPUs" for size in cpu["processor_groups"])),
        ("NUMA nodes", nodes or "none"),
        ("instruction sets", " ".join(cpu["instruction_sets"])),
        ("allowed CPUs", format_list(cpu["allowed"])),
        ("CPU quota", f"{cpu['quota']:g} CPUs" if cpu["quota"] else no_quota),
        ("memory", f"{memory['total_mb']:,.0f} MB{limit}" if memory["total_mb"] else ""),
        ("memory policies", f"not searched: {memory['policy_problem']}" if memory["policy_problem"] else policy),
        *((f"GPU {gpu['index']}", f"{gpu['name']}, {gpu['memory_mb']:,.0f} MB") for gpu in nvidia["gpus"]),
        ("NVIDIA driver", f"{nvidia['driver']}, for up to CUDA {nvidia['cuda_major']}" if nvidia["driver"] else ""),
        ("unknown here", ", ".join(unknown)),
    ]
    return [row for row in rows if row[0] not in unknown]

import tarfile
from pathlib import Path

import pytest

from bench.core.machine import count_cores, group
from bench.jobs.doctor import diagnose_sysroot
from bench.search.layouts import sensible
from bench.targets.detect import read_sysroot

TOPOLOGIES = Path(__file__).parents[3] / "shared" / "topologies"
CPU = "sys/devices/system/cpu"


def sysroot(root, cpus=(0, 1), **files):
    tree = {f"{CPU}/online": ",".join(map(str, cpus))} | files.pop("more", {})
    for name, text in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return read_sysroot(root)


def real(tmp_path, pattern):
    archives = list(TOPOLOGIES.glob(f"{pattern}*.tar.*"))
    if not archives:
        pytest.skip("the topologies of real machines are not here")
    with tarfile.open(archives[0]) as archive:
        archive.extractall(tmp_path, filter="tar")
    return next(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "logical", "cores", "nodes", "efficiency"),
    [
        ("x86_64-epyc_7451", 96, 48, 8, []),
        ("x86_64-64cpu", 8, 4, 1, []),
        ("arm-A510", 8, 8, 0, [0, 1, 2]),
        ("hwloc-20em64t", 20, 14, 1, list(range(12, 20))),
    ],
)
def test_real_machines(tmp_path, name, logical, cores, nodes, efficiency):
    cpu = diagnose_sysroot(real(tmp_path, name)).summary()["cpu"]
    assert (cpu["logical"], cpu["cores"], len(cpu["numa_nodes"]), cpu["efficiency"]) == (
        logical,
        cores,
        nodes,
        efficiency,
    )
    assert cpu["sockets"] == (2 if nodes > 1 else 1)


def test_a_real_server_gets_dozens_of_layouts(tmp_path):
    machine = read_sysroot(real(tmp_path, "x86_64-epyc_7451"))
    assert machine.nodes[1].cpus == (*range(6, 12), *range(54, 60))
    assert len(group(machine.cpus, lambda cpu: cpu.cache)) == 16
    assert 24 <= len(sensible(machine, max_replicas=96)) <= 80


def test_sparse_and_interleaved_ids(tmp_path):
    files = {f"{CPU}/cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}" for n in (0, 2, 8, 10)}
    files |= {"sys/devices/system/node/node0/cpulist": "0,8", "sys/devices/system/node/node4/cpulist": "2,10"}
    files["proc/self/status"] = "Cpus_allowed_list:\t2,8-63\nMems_allowed_list:\t4"
    machine = sysroot(tmp_path, (0, 2, 8, 10), more=files)
    assert [(cpu.id, cpu.core, cpu.node) for cpu in machine.cpus] == [(0, 0, 0), (2, 2, 4), (8, 0, 0), (10, 2, 4)]
    assert (machine.allowed, machine.allowed_nodes, count_cores(machine.usable)) == ((2, 8, 10), (4,), 2)


V2 = {
    "proc/self/cgroup": "0::/pod/app",
    "sys/fs/cgroup/pod/cpu.max": "150000 100000",
    "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/memory.max": "2000000000",
    "sys/fs/cgroup/pod/app/memory.max": "3000000000",
}
V1_IN_A_CONTAINER = {
    "proc/self/cgroup": "4:cpu,cpuacct:/docker/abc\n5:memory:/docker/abc",
    "proc/self/mountinfo": "1 0 0:1 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "2 0 0:2 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "75000",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "50000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "2000000000",
}


@pytest.mark.parametrize("files", [V2, V1_IN_A_CONTAINER])
def test_the_tightest_limit_of_a_group_and_its_parents_holds(tmp_path, files):
    machine = sysroot(tmp_path, more=files)
    assert (machine.quota, machine.memory_limit_mb, machine.throttled) == (1.5, 2000, True)
    assert "cpu_quota" in [warning.code for warning in diagnose_sysroot(tmp_path).warnings]


def test_no_limit_is_none(tmp_path):
    unlimited = {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "memory/memory.limit_in_bytes": "9223372036854771712"}
    machine = sysroot(tmp_path, more=V1_IN_A_CONTAINER | {f"sys/fs/cgroup/{k}": v for k, v in unlimited.items()})
    assert (machine.quota, machine.memory_limit_mb) == (None, None)


def test_a_governor_that_follows_the_load_is_a_warning(tmp_path):
    sysroot(tmp_path, more={f"{CPU}/cpu0/cpufreq/scaling_governor": "powersave"})
    assert "powersave" in diagnose_sysroot(tmp_path).warnings[0].message

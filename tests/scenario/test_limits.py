"""Past a limit, bench refuses within a cap on memory and CPU time that doing the work would break."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests import models

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12))
MANY = list(range(1, 300))
SCENARIOS = {
    "# padding\n" * 200_000: "over the limit of 1,000,000 bytes",
    "dims: " + "[" * 100_000: "nested more than 32",
    "dims: &self {n: *self}": "an alias holds itself",
    LAUGHS: "expands past the limit",
    MERGES: "expands past the limit",
    f"name: &long {'x' * 100_000}\ncommand: [{'*long, ' * 5000}]": "expands past the limit",
    "dims: {batch: 1000000, length: 1000000}": "the limit is 500,000,000",
    f"dims: {{batch: 0, length: {10**30}}}": "the limit is 500,000,000",
    "dims: {length: 400000000}\nbatch: {dim: batch, sizes: 4096}": "the limit is 2,000,000,000",
    f"workloads: {[{}] * 1001}": "at most 1000",
    f"search: {{intra_threads: {MANY}, replicas: {MANY}}}": "more thread and replica placements than the limit",
    f"search: {dict.fromkeys(['opset', 'inter_threads', 'spin_duration_us', 'dynamic_block_base'], MANY)}": "more comb",
    "data: bomb.npz": "bytes unpacked",
    "data: claims.npz": "not an .npz file",
}
CAPPED = """
import json, resource, sys, time
from bench import BenchError, read_trace, run
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2 * 10**9,) * 2)
for name in sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30, resource.RLIM_INFINITY))
    try:
        (read_trace if name.endswith(".trace") else run)(name)
    except BenchError as error:
        print(json.dumps([error.exit_code, error.message]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets resource limits")
@pytest.mark.slow
def test_each_limit_is_refused_at_once(tmp_path):
    models.lookup(tmp_path / "m.onnx")
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        archive.writestr("ids.npy", b"")
        archive.infolist()[0].file_size = 10**11
    with zipfile.ZipFile(tmp_path / "claims.npz", "w") as archive, archive.open("ids.npy", "w") as member:
        header = {"descr": "<i4", "fortran_order": False, "shape": (10**6, 10**6)}
        models.np.lib.format.write_array_header_1_0(member, header)
    expected = {f"{number}.yaml": said for number, said in enumerate(SCENARIOS.values())}
    for name, text in zip(expected, SCENARIOS, strict=True):
        (tmp_path / name).write_text(f"model: m.onnx\n{text}")
    for name in ("vast.trace", "vast.onnx"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(10**10)
    (tmp_path / "many.trace").write_text("[" + '{"ts":1},' * 4_100_000 + "{}]")
    expected |= {"vast.trace": "limit is 4,000,000,000", "many.trace": "limit of 4,000,000"}
    expected |= {"vast.onnx": "not an ONNX model", "/dev/zero": "a device or a pipe"}

    done = subprocess.run([sys.executable, "-c", CAPPED, *expected], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, said in zip(done.stdout.splitlines(), expected.values(), strict=True):
        code, message = json.loads(line)
        assert (code, said in message) == (2, True), message

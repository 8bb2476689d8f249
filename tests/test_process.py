"""The side effects of detection on its process: imports, files, connections, memory and threads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BACKENDS, run_python

from edgeface import _core
from edgeface.utils.system import SAMPLE_IMAGE_PATH

OPTIONAL_MODULES = {
    "onnx",
    "onnxruntime",
    "openvino",
    "torch",
    "scipy",
    "cv2",
    "tqdm",
    "edgeface._training",
    "edgeface.training",
    "edgeface.evaluation",
}
SCRIPT_HEADER = r"""
import re, time
import edgeface

def read_process_status(key):
    with open("/proc/self/status") as file:
        return int(re.search(key + r":\s*(\d+)", file.read())[1])
"""

needs_procfs = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def get_network_isolation_prefix():
    """Return the command prefix that runs a process without a network, if this machine allows it."""
    prefix = ["unshare", "-rn"]
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("backend", BACKENDS)
def test_detection_opens_no_connection_creates_no_file_and_prints_nothing(tmp_path, backend):
    (home_directory := tmp_path / "home").mkdir()
    # Both runtimes disable their telemetry when they see a CI variable, so the environment starts empty.
    environment = {"HOME": str(home_directory), "TMPDIR": str(home_directory), "PYTHONDONTWRITEBYTECODE": "1"}
    environment |= {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    # An editable install would otherwise run its build tool on import.
    environment["SKBUILD_EDITABLE_SKIP"] = str(Path(_core.__file__).parents[3])
    script = f"""
import edgeface, time
assert edgeface.Detector(backend={backend!r}).detect({str(SAMPLE_IMAGE_PATH)!r})
time.sleep(1)
"""
    trace_path = tmp_path / "syscalls"
    strace_prefix = ["strace", "-f", "-o", trace_path, "-e", "trace=%network,openat,mkdir,mkdirat"]
    command = [*get_network_isolation_prefix(), *strace_prefix, sys.executable, "-c", script]
    process = subprocess.run(command, capture_output=True, env=environment, cwd=home_directory)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
    trace = trace_path.read_text()
    assert "astronaut.jpg" in trace
    forbidden_tokens = ("AF_INET", "O_CREAT", "mkdir")
    assert [line for line in trace.splitlines() if any(token in line for token in forbidden_tokens)] == []


@pytest.mark.parametrize("spec", ["npd+mtcnn", "npd"])
def test_detection_imports_no_runtime_or_optional_module(spec):
    script = f"""
import edgeface, sys
assert edgeface.Detector({spec!r}).detect({str(SAMPLE_IMAGE_PATH)!r})
print(*sys.modules)
"""
    assert not OPTIONAL_MODULES.intersection(run_python("-c", script, check=True).stdout.split())


@needs_procfs
def test_import_load_and_first_detection_need_under_50_mb():
    script = f"""{SCRIPT_HEADER}
assert edgeface.Detector().detect({str(SAMPLE_IMAGE_PATH)!r})
print(read_process_status("VmHWM"))
"""
    peak_kib = int(run_python("-c", script, check=True).stdout)
    assert peak_kib < 50 * 1024


@needs_procfs
@pytest.mark.parametrize("backend", BACKENDS)
def test_peak_memory_does_not_grow_with_the_frame_count(backend):
    script = f"""{SCRIPT_HEADER}
from edgeface.bench import create_sample_frame
frame, detector = create_sample_frame(640, 480), edgeface.Detector(threads=2, backend={backend!r})
for _ in range(2):
    for index in range(1500):
        detector.detect(frame[: 480 - index % 211, index % 199 :])
    print(read_process_status("VmHWM"))
"""
    first_peak_kib, second_peak_kib = map(int, run_python("-c", script, check=True).stdout.split())
    assert second_peak_kib < {"native": 65_000, "onnxruntime": 100_000, "openvino": 250_000}[backend]
    assert second_peak_kib - first_peak_kib < 1500


@needs_procfs
@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("backend", BACKENDS)
def test_thread_count_is_limited_and_idle_threads_sleep(backend, thread_count):
    script = f"""{SCRIPT_HEADER}
from edgeface.bench import create_sample_frame
initial_thread_count = read_process_status("Threads")
detector = edgeface.Detector(threads={thread_count}, backend={backend!r})
for width in range(120, 2000, 120):
    detector.detect(create_sample_frame(width, 1080))
time.sleep(0.2)
start_time = time.process_time()
time.sleep(0.5)
print(read_process_status("Threads") - initial_thread_count, time.process_time() - start_time)
"""
    added_thread_count, idle_cpu_seconds = map(float, run_python("-c", script, check=True).stdout.split())
    assert added_thread_count == thread_count - 1
    assert idle_cpu_seconds < 0.02

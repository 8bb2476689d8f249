"""Closed and full output streams, and the output of `edgeface info` and `edgeface.bench`."""

import json
import resource
import subprocess
import sys

import pytest
from conftest import run_python

from edgeface.utils.system import SAMPLE_IMAGE_PATH


@pytest.mark.parametrize(("redirection", "expected_status"), [(">&-", 2), (">/dev/full", 2), ("2>&- >/dev/null", 0)])
@pytest.mark.parametrize(
    "command",
    [f"edgeface detect {SAMPLE_IMAGE_PATH} {SAMPLE_IMAGE_PATH}", "edgeface info", "edgeface.bench --seconds 0"],
    ids=["detect", "info", "bench"],
)
def test_closed_or_full_stream(command, redirection, expected_status):
    process = subprocess.run(f"{sys.executable} -m {command} {redirection}", shell=True, capture_output=True, text=True)
    assert process.returncode == expected_status and len(process.stderr.splitlines()) == bool(expected_status)


@pytest.mark.parametrize(("mode", "earlier_lines"), [("w", []), ("a", ['{"earlier": 1}'])])
def test_full_disk_leaves_no_partial_line_in_redirected_output(tmp_path, mode, earlier_lines):
    size_limit = 1000
    (output_path := tmp_path / "faces.jsonl").write_text("".join(f"{line}\n" for line in earlier_lines))
    with output_path.open(mode) as output:
        process = subprocess.run(
            [sys.executable, "-B", "-m", "edgeface", "detect", *[SAMPLE_IMAGE_PATH] * 8],
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
        )
    assert (process.returncode, process.stderr) == (2, "edgeface: cannot write to standard output: File too large\n")
    *lines, after_last_newline = output_path.read_text().split("\n")
    assert after_last_newline == "" and lines[: len(earlier_lines)] == earlier_lines
    assert size_limit - len(lines[-1]) <= output_path.stat().st_size
    assert {len(json.loads(line)["faces"]) for line in lines[len(earlier_lines) :]} == {1}


def test_info_json():
    info = json.loads(run_python("-m", "edgeface", "info", "--json").stdout)
    assert info["simd"] in info["simd available"] and "npd-head.npz" in info["models"]


def test_bench_json():
    results = json.loads(run_python("-m", "edgeface.bench", "--threads", 1, "--json", "--seconds", 0).stdout)["results"]
    assert [(row["size"], row["faces"]) for row in results] == [("320x240", 1), ("640x480", 1), ("1920x1080", 1)]
    assert {"pyramid ms", "stage 1 ms", "stage 2 ms"} < results[0].keys()

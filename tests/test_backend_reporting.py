"""`python -m edgeface.bench` and `edgeface info` name the backend and the kernel path."""

import json
import re
import sys

import pytest
from conftest import run_python

from edgeface import _core, bench
from edgeface.cli import main
from edgeface.inference.runtimes import get_installed_runtime


@pytest.mark.parametrize(
    ("arguments", "expected_backend"),
    [([], "native"), (["--precision", "fp32"], get_installed_runtime()), (["--detector", "npd"], "none")],
)
def test_bench_json_names_the_backend_in_use(monkeypatch, capsys, arguments, expected_backend):
    monkeypatch.setattr(sys, "argv", ["bench", "--seconds", "0", "--json", *arguments])
    assert bench.main() == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["backend"], report["simd"]) == (expected_backend, _core.get_simd_path())


def test_bench_table_names_the_selected_kernel_path():
    stdout = run_python("-m", "edgeface.bench", "--seconds", "0", env={"EDGEFACE_SIMD": "plain"}, check=True).stdout
    assert re.search(r"^backend +native$", stdout, re.MULTILINE)
    assert re.search(r"^simd +plain$", stdout, re.MULTILINE)


def test_info_json_names_the_default_backend(capsys):
    assert main(["info", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["backend"], report["kernel path"]) == ("native", _core.get_simd_path())


def test_info_table_names_the_selected_kernel_path():
    stdout = run_python("-m", "edgeface", "info", env={"EDGEFACE_SIMD": "plain"}, check=True).stdout
    assert re.search(r"^backend +native\nkernel path +plain$", stdout, re.MULTILINE)

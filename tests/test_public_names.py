"""The names that `import edgeface` offers, and what that import loads."""

from conftest import run_python

import edgeface


def test_import_loads_neither_pyav_nor_pillow():
    process = run_python("-c", "import sys, edgeface; print(sorted({'av', 'PIL'} & sys.modules.keys()))", check=True)
    assert process.stdout == "[]\n"


def test_every_public_name_resolves():
    assert [getattr(edgeface, name).__name__ for name in edgeface.__all__] == edgeface.__all__
    assert set(edgeface.__all__) <= set(dir(edgeface)) and not hasattr(edgeface, "Missing")

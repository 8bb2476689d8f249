# The hooks run the tools of the `lint` extra from the active environment. .ci/run runs the same hooks.
minimum_pre_commit_version: "4.7"
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: unsupported
        pass_filenames: false
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: unsupported
        pass_filenames: false
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: unsupported
        types_or: [c, c++]
      - id: mypy
        name: mypy
        entry: mypy
        language: unsupported
        files: ^(edgeface/|pyproject\.toml$)
        pass_filenames: false
      - id: lint-imports
        name: import layers
        entry: lint-imports --no-cache
        language: unsupported
        files: ^(edgeface/|pyproject\.toml$)
        pass_filenames: false

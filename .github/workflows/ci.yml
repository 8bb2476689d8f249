name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # the tests load the models of an earlier release from the git history
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.13
            3.14
            3.15
      # If CI is set, tests fail without the evaluation data, which is not in the repository. Otherwise they are skipped.
      - run: env -u CI .ci/run
      - uses: actions/upload-artifact@v7
        with:
          name: docs
          path: build/docs/html

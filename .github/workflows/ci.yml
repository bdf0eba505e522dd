name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13"] # For the newest jax. The oldest runs on 3.11.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            ${{ matrix.python }}
      - run: .ci/run
        env:
          NEWEST_PYTHON: ${{ matrix.python }}

name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  sandbox:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with: {fetch-depth: 0} # the upgrade test builds the last release
      - uses: actions/setup-python@v7
        with: {python-version-file: .python-version}
      - run: sudo env "PATH=$PATH" bash .ci/run # real kubelets need root
  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version-file: .python-version}
      - run: make test-kind

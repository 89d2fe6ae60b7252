name: platforms
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: windows-latest, task: test}
          - {os: macos-latest, task: test}
          - {os: ubuntu-24.04-arm, task: test-platform}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      ORT_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python tasks.py ${{ matrix.task }}

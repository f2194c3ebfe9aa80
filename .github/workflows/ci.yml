name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: taiki-e/install-action@v2
        with:
          tool: nextest
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Let bubblewrap make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The tests of images and of other users' files need root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  # The other black-box tests need Docker, bubblewrap, /proc or GNU's tools.
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Run the demo from a wheel
        run: packaging/build --debug && packaging/try
      - name: Test processes, and a disk that ignores case
        run: cargo test --locked --workspace --all-features --no-fail-fast -- letter_case process::tests

name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # .ci/run needs Debian and root, and the end-to-end tests start kubelets and containerd.
    container:
      image: rust:1.95-bookworm
      # containerd's overlay snapshotter does not work on the container's own overlay file system.
      options: --privileged --init --volume /var/tmp
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v3
      - name: Build the image for both architectures
        run: docker buildx build --platform linux/amd64,linux/arm64 --build-arg PROFILE=dev --output type=cacheonly .

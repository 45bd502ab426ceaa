# Builds and tests the packages of a release, and leaves them as artifacts. It publishes nothing.
# cibuildwheel's settings are in pyproject.toml.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sources:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the sdist
        run: |
          python -m pip install build
          python -m build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: packages-sdist
          path: dist
      # An artifact does not keep the permission to execute, and Windows cannot unpack links.
      - name: Download the sources of the dependencies
        run: |
          scripts/download_sources.sh build/sources
          find build/sources -type l -delete
          tar --create --gzip --file sources.tar.gz build/sources
      - uses: actions/upload-artifact@v4
        with:
          name: sources
          path: sources.tar.gz

  wheels:
    needs: sources
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      CMAKE_PREFIX_PATH: ${{ github.workspace }}/build/prefix
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: sources
      - run: tar --extract --file sources.tar.gz && rm sources.tar.gz
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - if: runner.os == 'Windows'
        id: mingw
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          install: make
          pacboy: gcc:p nasm:p cmake:p ninja:p
      # ISA-L's makefile needs a POSIX shell, which cibuildwheel's commands do not get.
      - if: runner.os == 'Windows'
        name: Build the dependencies
        shell: msys2 {0}
        run: |
          cmake -S cmake/static_dependencies -B build/dependencies -G Ninja \
            -DSOURCES=build/sources -DCMAKE_INSTALL_PREFIX=build/prefix
          cmake --build build/dependencies --target install
      - if: runner.os == 'Windows'
        name: Put MinGW-w64 on the path
        run: printf '%s\n' "$MSYS2/ucrt64/bin" >>"$GITHUB_PATH"
        env:
          MSYS2: ${{ steps.mingw.outputs.msys2-location }}
      - name: Build and test the wheels
        run: |
          python -m pip install --constraint requirements/dist.txt cibuildwheel cmake ninja
          python -m cibuildwheel --output-dir dist
      - name: Make the archive of the command
        run: python scripts/command_archive.py dist/*-abi3-*.whl dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: dist

#!/bin/sh
# Installs the last released commit in .tools/released, with the dependency versions of its day.
# The upgrade test writes a home with it, and the benchmarks use it as a baseline.
set -eu
commit=$1
target=.tools/released
rm -rf "$target"
mkdir -p "$target/source"
git archive "$commit" | tar -x -C "$target/source"
.venv/bin/uv venv -q --python .venv/bin/python "$target/venv"
.venv/bin/uv pip install -q --compile-bytecode --python "$target/venv" \
    -c "$target/source/constraints.txt" "$target/source"

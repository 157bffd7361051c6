#!/bin/sh
# Installs axe-core, the accessibility checker that the board's tests run in the browser.
# It gets a prefix of its own, so that npm leaves the rest of .tools alone.
set -eu
version=4.14.1
prefix="$(dirname "$0")/../.tools/axe"
grep -qs "\"version\": \"$version\"" "$prefix/node_modules/axe-core/package.json" && exit 0
mkdir -p "$prefix"
npm install --silent --prefix "$prefix" --no-audit --no-fund --no-package-lock --ignore-scripts \
    "axe-core@$version"

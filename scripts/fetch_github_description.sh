#!/bin/sh
# Puts GitHub's OpenAPI description (MIT) in .tools, where the GitHub stand-in checks requests
# against it. The package unpacks to over 400 MB, so only the one file is taken.
set -eu
version=24.0.0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
npm pack --silent --pack-destination "$scratch" "@octokit/openapi@$version" >/dev/null
tar -xzf "$scratch"/*.tgz -C "$scratch" package/generated/api.github.com.json
mkdir -p .tools
mv "$scratch/package/generated/api.github.com.json" .tools/github-openapi.json

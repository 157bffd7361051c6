#!/bin/sh
# Installs the system packages that are missing, with apt or Homebrew.
# Each argument is PROGRAM:APT_PACKAGE:BREW_FORMULA; an empty name means "not needed there".
set -eu
PATH="$PATH:/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin"
if [ "$(uname)" = Darwin ]; then column=3; else column=2; fi
missing=""
for entry in "$@"; do
    program=${entry%%:*}
    if [ "$program" = venv ]; then
        python3 -c 'import ensurepip' 2>/dev/null && continue
    elif command -v "$program" >/dev/null; then
        continue
    fi
    missing="$missing $(echo "$entry" | cut -d: -f$column)"
done
missing=$(echo $missing)
[ -n "$missing" ] || exit 0

apt="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing"
if [ $column = 3 ]; then
    command -v brew >/dev/null && exec brew install $missing
    echo "Install Homebrew, then run: brew install $missing" >&2
elif ! command -v apt-get >/dev/null; then
    echo "Install these with your package manager, then try again: $missing" >&2
elif [ "$(id -u)" = 0 ]; then
    exec sh -c "$apt"
elif sudo -n true 2>/dev/null; then
    exec sudo sh -c "$apt"
else
    echo "Run this, then try again: sudo apt-get update && sudo apt-get install -y $missing" >&2
fi
exit 1

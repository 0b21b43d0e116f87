#!/bin/sh
# Builds dist/ in a checkout. npm runs it before it packs, after `npm ci`, and in its own clone of a git URL.
set -eu

# `npm install --global` leaves the build tools out of its clone.
[ -x node_modules/.bin/tsc ] || npm ci --global=false --prefix . --include=dev --ignore-scripts --loglevel=error >&2
make --silent --jobs=4 >&2

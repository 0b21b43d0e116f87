#!/bin/sh
# Builds dist/ in a checkout. npm runs it before it packs, after `npm ci`, and in its own clone of a git URL.
set -eu
exec 1>&2

# npm would link that clone in place of the package, delete it, and report success.
if [ -n "${_PACOTE_NO_PREPARE_:-}" ] && [ "${npm_config_global:-}" = true ] && [ "${npm_config_install_links:-}" != true ]; then
  echo "cordon: to install from a git URL with --global, npm also needs --install-links."
  exit 1
fi

# With --global, npm leaves the build tools out of its clone.
[ -x node_modules/.bin/tsc ] || npm ci --global=false --prefix . --include=dev --ignore-scripts --loglevel=error
make --silent --jobs=4

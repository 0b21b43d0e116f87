#!/usr/bin/env bash
# Runs a command with input, and reads a refusal's code, with curl and jq. Every unary RPC takes JSON in a POST.
set -euo pipefail

if [ -n "${CORDON_SOCKET:-}" ]; then
  url=http://localhost daemon=(--unix-socket "$CORDON_SOCKET")
else
  url=$CORDON_URL daemon=(${CORDON_CA_FILE:+--cacert "$CORDON_CA_FILE"})
fi
# The token goes in through stdin, which keeps it out of the list of processes.
call() {
  curl --silent --fail-with-body "${daemon[@]}" -H @- -H 'content-type: application/json' -d "$2" "${@:3}" \
    "$url/cordon.v1.$1" <<<"${CORDON_TOKEN:+authorization: Bearer $CORDON_TOKEN}"
}

# The lease removes the workspace if this script dies first.
workspace=$(call WorkspaceService/CreateWorkspace '{"lease_ttl_ms": 60000}' | jq .workspace)

# Bytes are base64 in JSON.
input=$(printf 'pear\napple\n' | base64)
call ExecService/Run "{\"workspace\": $workspace, \"argv\": [\"sort\"], \"input\": \"$input\"}" |
  jq -j '(.stdout // "" | @base64d), (.observation.exit | to_entries[] | "exit \(.key): \(.value)\n")'

if ! headers=$(call ExecService/Run "{\"workspace\": $workspace, \"argv\": [\"no-such-program\"]}" -D - -o /dev/null); then
  sed -n 's/^cordon-code: \(.*\)\r/refused: \1/p' <<<"$headers"
fi

call WorkspaceService/DestroyWorkspace "{\"workspace\": $workspace}" >/dev/null

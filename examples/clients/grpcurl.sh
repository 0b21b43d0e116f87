#!/usr/bin/env bash
# Streams a command, sends it input, and reads a refusal's code, with grpcurl and jq. Reflection supplies the schema.
set -euo pipefail

if [ -n "${CORDON_SOCKET:-}" ]; then
  daemon=(-plaintext "unix:$CORDON_SOCKET")
else
  # grpcurl reads the token itself, which keeps it out of the list of processes.
  daemon=(-expand-headers -H 'authorization: Bearer ${CORDON_TOKEN}' -cacert "${CORDON_CA_FILE:-}" "${CORDON_URL#https://}")
fi
call() { grpcurl -format-error -d "$2" "${daemon[@]}" "cordon.v1.$1"; }

# The lease removes the workspace if this script dies first.
workspace=$(call WorkspaceService/CreateWorkspace '{"lease_ttl_ms": 60000}' | jq .workspace)

# Bytes are base64 in JSON.
input=$(printf 'pear\napple\n' | base64)
call ExecService/Exec "{\"workspace\": $workspace, \"argv\": [\"sort\"], \"input\": \"$input\"}" |
  jq --unbuffered -j '(.stdout.data // empty | @base64d), (.exit.exit // empty | to_entries[] | "exit \(.key): \(.value)\n")'

if ! refusal=$(call ExecService/Run "{\"workspace\": $workspace, \"argv\": [\"no-such-program\"]}" 2>&1); then
  jq -r '"refused: \(.details[0].code)"' <<<"$refusal"
fi

call WorkspaceService/DestroyWorkspace "{\"workspace\": $workspace}" >/dev/null

#!/usr/bin/env bash
# Runs two commands at once, and fails if either does. The second one's output is held back until
# both have ended.
set -uo pipefail

# A pipeline keeps both in the foreground, where Ctrl-C reaches them.
log=$(mktemp)
trap 'cat "$log"; rm "$log"' EXIT
bash -c "$2" >"$log" 2>&1 | bash -c "$1" </dev/null
statuses=("${PIPESTATUS[@]}")
[ "${statuses[0]}" = 0 ] || echo "Failed: $2" >>"$log"
[ "${statuses[1]}" = 0 ] || echo "Failed: $1" >>"$log"
[ "${statuses[*]}" = "0 0" ]

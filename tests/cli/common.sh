# What the tests of the command share. Their first argument is the command.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
gyre=$(realpath "$1")
here=$(realpath "$(dirname "$0")")
unset GYRE_BACKEND GYRE_OPTIONS GYRE_STATS GYRE_STATS_FILE GYRE_TRACE LD_LIBRARY_PATH
# A sanitized drop-in gets preloaded into plain programs.
export ASAN_OPTIONS="${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0"

enter_scratch() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
}

# expect STATUS PATTERN COMMAND...
expect() {
  local wanted=$1 pattern=$2 status=0
  shift 2
  "$@" >output 2>&1 || status=$?
  if [ "$status" -ne "$wanted" ] || ! grep -qE -- "$pattern" <<<"$(<output)"; then
    echo "expected status $wanted and /$pattern/, got $status from: $*"
    cat output
    exit 1
  fi
}

# shellcheck shell=bash
set -euo pipefail
manual=${manual:-/app/deploy.md}

fail() {
  echo "failed: $*" >&2
  exit 1
}

# recipe HEADING: the first block of code under that heading of the manual.
recipe() {
  sed -n "/^## $1\$/,/^\`\`\`\$/p" "$manual" | sed '1,/^```/d; $d' | grep .
}

# contains PATTERN COMMAND...
contains() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2}: $output"
  grep -qE -- "$1" <<<"$output" || fail "${*:2} did not print '$1': $output"
}

# expect WHAT BACKEND [COUNT]: that many copies of server.js have served a request, each on that
# backend, or on `libuv`.
expect() {
  local pid listed deadline=$((SECONDS + 60))
  until [ "$(pgrep -cx served)" -eq "${3:-1}" ]; do
    [ $SECONDS -lt $deadline ] || fail "$1: $(pgrep -cx served) servers are running"
    sleep 0.1
  done
  for pid in $(pgrep -x served); do
    if [ "$2" = libuv ]; then
      listed=$(gyre stat)
      ! grep -q "^ *$pid " <<<"$listed" || fail "$1: it is on Gyre"
    else
      contains "backend=\"$2\"" gyre stat --prometheus "$pid"
    fi
  done
  echo "ok   $1: on $2"
}

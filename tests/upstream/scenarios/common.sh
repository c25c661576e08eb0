# shellcheck shell=sh
# What the scenarios share. Each runs under `sh -e` in a sandbox, whose end stops its servers.

# Repeats a command until it succeeds, giving up after half a minute.
eventually() {
  for _ in $(seq 150); do
    "$@" && return
    sleep 0.2
  done
  return 1
}

# Takes a /proc/PID/maps, or a copy of one. The library under test must be the only libuv in it.
# A preload is mapped even into a program that has libuv built in, so another file must need it.
assert_loaded() {
  files=$(grep -o ' /[^ ]*$' "$1" | cut -c2- | sort -u)
  test "$(echo "$files" | grep /libuv.so)" = "$LD_PRELOAD"
  echo "$files" | grep -v /libuv.so | xargs grep -lsF libuv.so.1 | grep -q .
}

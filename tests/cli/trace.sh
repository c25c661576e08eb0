# What the tests of traces share.
# shellcheck shell=bash disable=SC2016,SC2034

# holds FILE CONDITION: the file is strict JSON, and the jq condition is true of its events.
holds() {
  iconv -f UTF-8 -t UTF-8 "$1" >/dev/null
  expect 0 '^true$' jq -s "length == 1 and (.[0] | .gyreTraceVersion == 1 and (.traceEvents | $2))" "$1"
}

# The spans that never ended, outermost first. It fails if spans overlap or time runs backwards.
open_spans='map(select(.ph == "B" or .ph == "E")) | group_by(.tid) | map(
  if map(.ts) != (map(.ts) | sort) then error("time runs backwards") else . end |
  reduce .[] as $e ([]; if $e.ph == "B" then . + [$e.name]
    elif .[-1] == $e.name then .[:-1] else error("\($e) ends \(.[-1])") end)) | add'

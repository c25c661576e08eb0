# shellcheck shell=sh source=/dev/null
# BIND answers dig for a zone of its own over UDP and TCP, reloads it, and shuts down cleanly.
. ./common.sh

write_zone() {
  printf '%s\n' "@ 60 SOA ns admin $1 60 60 60 60" '@ NS ns' 'ns A 127.0.0.1' "www A 192.0.2.$1" >zone
}
answers() {
  test "$(dig -p 5353 +short +norecurse +tries=1 +time=10 "$1" "$2" www.gyre.test)" = "$3"
}

write_zone 1
cat >named.conf <<'END'
options {
  directory "/tmp/work";
  pid-file none;
  session-keyfile none;
  listen-on port 5353 { 127.0.0.1; };
  listen-on-v6 port 5353 { ::1; };
  recursion no;
  notify no;
  dnssec-validation no;
};
controls {};
zone "gyre.test" { type primary; file "zone"; };
END
named -g -n 2 -c named.conf 2>log &
server=$!
trap 'tail log' EXIT
eventually grep -q ' running$' log
assert_loaded /proc/$server/maps

for address in @127.0.0.1 @::1; do
  for transport in +notcp +tcp +notcp +tcp; do
    answers $address $transport 192.0.2.1
  done
done

sleep 1 # a zone is reloaded only if its file is newer
write_zone 2
kill -HUP $server
eventually answers @127.0.0.1 +tcp 192.0.2.2
kill $server
wait $server

# shellcheck shell=sh source=/dev/null
# Node.js serves a file to wrk, with no error.
. ./common.sh

head -c 20000 /dev/urandom >page
node -e '
  http.createServer((request, response) => fs.createReadStream("page").pipe(response))
    .listen(8080, "127.0.0.1", () => fs.writeFileSync("ready", ""))' &
server=$!
eventually test -e ready
assert_loaded /proc/$server/maps

wrk --threads 1 --connections 64 --duration 3s --timeout 30s http://127.0.0.1:8080/ | tee report
grep -Eq '^ *[1-9][0-9]* requests in' report
test "$(grep -Ec 'Socket errors|Non-2xx' report)" = 0
node -e 'fetch("http://127.0.0.1:8080/").then(r => r.bytes()).then(b => fs.writeFileSync("got", b))'
cmp page got

# shellcheck shell=sh source=/dev/null
# npm packs a package, installs the tarball offline and runs its install script.
. ./common.sh

export npm_config_offline=true npm_config_audit=false npm_config_update_notifier=false
mkdir -p sample/data app
for number in $(seq 200); do
  seq "$number" 2000 >"sample/data/$number"
done
echo 'module.exports = 42' >sample/index.js
# shellcheck disable=SC2016 # the install script expands it, to npm's pid
echo '{"name": "sample", "version": "1.0.0", "scripts": {"install": "cat /proc/$PPID/maps >maps"}}' \
  >sample/package.json
(cd sample && npm pack --silent --pack-destination ..)

cd app || exit
echo '{}' >package.json
npm install ../sample-1.0.0.tgz
assert_loaded node_modules/sample/maps
diff -r ../sample/data node_modules/sample/data
test "$(node -p 'require("sample")')" = 42

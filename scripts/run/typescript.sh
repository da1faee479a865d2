# Runs a program that scripts/setup/typescript.sh has built, or scripts/full/typescript.sh.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PATH=$root/.dev/tools/node/bin:$PATH
folder=${INSTALLED_TYPESCRIPT:-$root/clients/typescript}
case $1 in
  driver | demo-worker) exec node "$folder/build/programs/$1.mjs" "${@:2}" ;;
  raw-stream | raw-lease | worker) exec node "$folder/build/examples/$1.mjs" "${@:2}" ;;
  unit-tests) exec node --test "${@:2}" "$folder"/test/*.test.mjs ;;
esac
echo "there is no TypeScript program '$1'" >&2
exit 2

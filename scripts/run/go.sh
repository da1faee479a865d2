# Runs a program that scripts/setup/go.sh has built. A data race ends it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export GORACE="halt_on_error=1 atexit_sleep_ms=0"
exec "${ACKGATE_TEST_GO:-$root/.dev/go}/$1" "${@:2}"

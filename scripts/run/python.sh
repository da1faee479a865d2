root=$(dirname "${BASH_SOURCE[0]}")/../..
case $1 in
  driver) program=tests/conformance/drivers/python/driver.py ;;
  demo-worker) program=demo/workers/python/worker.py ;;
  *) program=clients/python/examples/${1/-/_}.py ;;
esac
# Not installed into .dev/venv, where it would hide the stubs of the rest of the API.
PYTHONPATH=$root/clients/python/src exec "$root/.dev/venv/bin/python" "$root/$program" "${@:2}"

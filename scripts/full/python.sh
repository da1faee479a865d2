# The conformance suite again, on the package installed outside the checkout, with the oldest
# Python and dependencies that it supports.
need_outside
need_python
with_tool python-3.10 python3.10 -m venv "$OUTSIDE/venv"
pip=("$OUTSIDE/venv/bin/python" -m pip --quiet --disable-pip-version-check)

"${pip[@]}" install build
"$OUTSIDE/venv/bin/python" -m build --outdir "$OUTSIDE/dist" clients/python >/dev/null
lowest=$(sed -n 's/^dependencies = //p' clients/python/pyproject.toml | tr -d '[]",' | tr '>' '=')
# shellcheck disable=SC2086
"${pip[@]}" install "$OUTSIDE"/dist/ackgate-*.whl $lowest pytest pytest-timeout \
  --constraint <(grep ^pytest scripts/requirements/base.txt)
compgen -G "$OUTSIDE/venv/lib/*/site-packages/ackgate/py.typed" >/dev/null || fail "py.typed is missing"

INSTALLED_PYTHON=$OUTSIDE/venv "$PYTHON" -m pytest tests/conformance -k python

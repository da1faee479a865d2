need_python
"$PYTHON" -m mypy demo/*.py
MYPYPATH=$ROOT/clients/python/src "$PYTHON" -m mypy --config-file clients/python/pyproject.toml demo/workers/python

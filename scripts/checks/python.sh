need_python
"$PYTHON" -m ruff format --check
"$PYTHON" -m ruff check
"$PYTHON" -m mypy

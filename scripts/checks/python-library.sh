need_python
(cd clients/python && "$PYTHON" -m mypy)

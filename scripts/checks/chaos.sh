need_python
"$PYTHON" -m mypy --exclude '/test_' tests/chaos

# Send 100,000 messages through 32 faults, and check the promises. --help lists the options.
need_gateway --release
need_python
need_tool "$RABBITMQ" redis
exec "$PYTHON" -u -m chaos "$@"

# The broker-facing tests again, on the oldest broker that it supports.
need_tool rabbitmq-3.13
ACKGATE_TEST_RABBITMQ=3.13 "$PYTHON" -m pytest --full tests/gateway tests/operating/test_dlq.py \
  tests/production/test_broker_outages.py

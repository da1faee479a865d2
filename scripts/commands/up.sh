# Start RabbitMQ, Redis and the gateway on loopback, until Ctrl-C. Arguments go to `ackgate serve`.
need_gateway
[[ ${ACKGATE_AMQP_URL:-} ]] || need_tool "$RABBITMQ"
[[ ${ACKGATE_REDIS_URL:-} ]] || need_tool redis
need_python
exec "$PYTHON" -m harness.up "$@"

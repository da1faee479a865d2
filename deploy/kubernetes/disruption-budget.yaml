apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ackgate
  labels:
    app.kubernetes.io/name: ackgate
spec:
  maxUnavailable: 1
  # No pod is ready while RabbitMQ is down. That must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ackgate

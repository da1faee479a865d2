# Only gRPC. The HTTP port has no TLS: scrape the pods, and reach the dashboard by port-forward.
apiVersion: v1
kind: Service
metadata:
  name: ackgate
  labels:
    app.kubernetes.io/name: ackgate
spec:
  selector:
    app.kubernetes.io/name: ackgate
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc

# Paths are from the repository's root, where ./dev stubs runs.
version: v2
clean: true
inputs:
  - directory: proto
    paths: [proto/ackgate/v1/gateway.proto]
plugins:
  - local: [go, -C, clients/go/tools, tool, protoc-gen-go]
    out: clients/go/gen
    opt: paths=source_relative
  - local: [go, -C, clients/go/tools, tool, protoc-gen-go-grpc]
    out: clients/go/gen
    opt: paths=source_relative

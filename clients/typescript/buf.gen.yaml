# Paths are from the repository's root, where ./dev stubs runs.
version: v2
clean: true
inputs:
  - directory: proto
    paths: [proto/ackgate/v1/gateway.proto]
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-ts_proto
    out: clients/typescript/src/gen
    opt:
      - env=node
      - outputServices=grpc-js
      # The default, number, throws on a header above 2^53 and loses its whole batch.
      - forceLong=bigint
      # A plain object cannot hold a header named __proto__.
      - useMapType=true
      - oneof=unions-value
      - removeEnumPrefix=true
      - outputJsonMethods=false
      - useExactTypes=false
      - importSuffix=.js

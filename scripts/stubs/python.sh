# An old generator on purpose: stubs refuse to load on a grpcio or protobuf older than theirs.
generator=grpcio-tools==1.66.2
folder=$DEV/python-generator

install_generator() {
  rm -rf "$folder"
  "$PYTHON" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts \
    --no-deps --target "$folder" "$generator"
}

need_python
once python-generator "$ROOT $generator" install_generator
out=clients/python/src
"$PYTHON" -c '
import os, sys
sys.path.insert(0, sys.argv.pop(1))
from grpc_tools import protoc
sys.exit(protoc.main(sys.argv))' "$folder" --proto_path=proto --proto_path="$folder/grpc_tools/_proto" \
  --python_out="$out" --pyi_out="$out" --grpc_python_out="$out" proto/ackgate/v1/gateway.proto

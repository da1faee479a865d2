source scripts/toolchains/typescript.sh
need_node_modules
with_tool buf buf generate --template clients/typescript/buf.gen.yaml
# An encoder may leave out a map entry's value when it is empty, as a void header's is. ts-proto
# would then drop the entry, so give it the empty value instead.
perl -pi -e 's/(return \{ key: "", value:) undefined/$1 createBaseHeaderValue()/' \
  "$TYPESCRIPT/src/gen/ackgate/v1/gateway.ts"

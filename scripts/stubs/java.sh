source scripts/toolchains/java.sh
case $(uname -sm) in
  "Linux x86_64") platform=linux-x86_64 ;;
  "Linux aarch64") platform=linux-aarch_64 ;;
  "Darwin x86_64") platform=osx-x86_64 ;;
  "Darwin arm64") platform=osx-aarch_64 ;;
  *) fail "protoc has no build for $(uname -sm)" ;;
esac
protoc=$(maven_tool "com.google.protobuf:protoc:$(pom_property protobuf.version):exe:$platform")
plugin=$(maven_tool "io.grpc:protoc-gen-grpc-java:$(pom_property grpc.version):exe:$platform")

# This protoc comes without the well-known types, so buf resolves the imports.
with_tool buf buf build --as-file-descriptor-set --output "$JAVA_OUT/gateway.binpb" \
  --path proto/ackgate/v1/gateway.proto
out=clients/java/src/main/java
rm -rf "$out/io/ackgate/v1"
"$protoc" --descriptor_set_in="$JAVA_OUT/gateway.binpb" --plugin=protoc-gen-grpc-java="$plugin" \
  --java_out="$out" --grpc-java_out="$out" ackgate/v1/gateway.proto

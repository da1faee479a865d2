source scripts/toolchains/go.sh
with_tool buf buf generate --template clients/go/buf.gen.yaml

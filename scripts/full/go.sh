source scripts/toolchains/go.sh

source scripts/toolchains/typescript.sh

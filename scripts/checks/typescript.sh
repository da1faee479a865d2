source scripts/toolchains/typescript.sh
# The build is the type check, with --strict.
need_typescript
npm --prefix "$TYPESCRIPT" run --silent lint

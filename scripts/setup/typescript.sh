source scripts/toolchains/typescript.sh
need_typescript

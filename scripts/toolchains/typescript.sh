# Shared by the TypeScript steps. They build into clients/typescript/dist and build.
TYPESCRIPT=$ROOT/clients/typescript

node_is_usable() { have npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; }

if ! node_is_usable; then
  need_tool node
  PATH=$DEV/tools/node/bin:$PATH
  node_is_usable || fail "Node.js 20 or later is needed. Install it, or install micromamba."
fi

quiet_npm() { npm --loglevel=error --no-audit --no-fund --ignore-scripts "$@"; }

need_node_modules() {
  [[ -d $TYPESCRIPT/node_modules ]] || rm -f "$DEV/stamps/node-modules"
  once node-modules "$(fingerprint "$TYPESCRIPT/package-lock.json")" quiet_npm --prefix "$TYPESCRIPT" ci
}

build_typescript() {
  say "building the TypeScript library"
  rm -rf "$TYPESCRIPT"/{dist,build}
  npm --prefix "$TYPESCRIPT" run --silent build
}

# need_typescript: builds the library and the programs of scripts/run/typescript.sh.
need_typescript() {
  local sources
  need_node_modules
  mapfile -t sources < <(find "$TYPESCRIPT"/{src,examples,programs,*.json} -type f | sort)
  [[ -d $TYPESCRIPT/dist && -d $TYPESCRIPT/build ]] || rm -f "$DEV/stamps/typescript"
  once typescript "$(fingerprint "${sources[@]}")" build_typescript
}

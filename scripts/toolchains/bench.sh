# Builds the benchmark's workers, for ./dev bench and for its lint. Each is bench_worker_LANGUAGE.
BENCH=$DEV/bench

bench_worker_rust() {
  [[ ${ACKGATE_BENCH_WORKER:-} ]] && return
  cargo build --locked --release --example bench-worker
  ACKGATE_BENCH_WORKER=$(realpath "${CARGO_TARGET_DIR:-target}/release/examples/bench-worker")
  export ACKGATE_BENCH_WORKER
}

bench_worker_python() { need_python; }

bench_worker_typescript() {
  source scripts/toolchains/typescript.sh
  need_typescript
  [[ -d benches/typescript/node_modules ]] || rm -f "$DEV/stamps/bench-node"
  once bench-node "$(fingerprint benches/typescript/package-lock.json)" \
    quiet_npm --prefix benches/typescript ci
}

bench_worker_go() {
  source scripts/toolchains/go.sh
  go -C benches/go build -o "$BENCH/go-worker" .
}

fetch_java_peer() {
  rm -rf "$BENCH/java-lib"
  maven --file benches/java dependency:copy-dependencies -DoutputDirectory="$BENCH/java-lib"
}

bench_worker_java() {
  source scripts/toolchains/java.sh
  need_java
  [[ -d $BENCH/java-lib ]] || rm -f "$DEV/stamps/bench-java"
  once bench-java "$(fingerprint benches/java/pom.xml)" fetch_java_peer
  compile_java "$BENCH/java" "$JAVA_OUT/lib/*:$BENCH/java-lib/*" benches/java/*.java
}

# The steps for Rust, Python and Java already cover the formatting of benches/.
source scripts/toolchains/bench.sh

need_python
MYPYPATH=benches "$PYTHON" -m mypy --package runner
MYPYPATH=clients/python/src "$PYTHON" -m mypy --config-file benches/python/mypy.ini benches/python

bench_worker_java

source scripts/toolchains/typescript.sh
need_node_modules
tools=$TYPESCRIPT/node_modules/.bin
"$tools/prettier" --log-level warn --config "$TYPESCRIPT/.prettierrc" --check benches/typescript/*.js
"$tools/eslint" --config "$TYPESCRIPT/eslint.config.mjs" benches/typescript/*.js

source scripts/toolchains/go.sh
[[ -z $(gofmt -l benches/go) ]] || fail "run gofmt -w on benches/go"
staticcheck=$(go -C clients/go/tools tool -n staticcheck)
cd benches/go || exit
go vet .
"$staticcheck" .

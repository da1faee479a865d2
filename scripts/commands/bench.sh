# Measure ackgate against native clients, and write a table and a chart. --help lists the options.
source scripts/toolchains/bench.sh
need_python
runner=(env PYTHONPATH=benches "$PYTHON" -m runner "$@")
[[ " $* " =~ \ (-h|--help)\  ]] && exec "${runner[@]}"

languages=$("${runner[@]}" --list-languages)
need_tool "$RABBITMQ" redis
need_gateway --release
for language in $languages; do "bench_worker_$language"; done
exec "${runner[@]}"

# Run an order pipeline in four languages through duplicates, failures and kills, and count the result.
need_gateway
need_python
need_tool "$RABBITMQ" redis

languages=()
for language in python typescript go java; do
  # In a shell of its own, since a function that `if` calls would carry on after a failure.
  # shellcheck disable=SC2016
  if bash -euo pipefail -c 'source scripts/lib.sh; run_steps setup "$1"' - "$language" </dev/null; then
    languages+=("$language")
  else
    say "$language is missing, so another language takes its stage"
  fi
done
exec "$PYTHON" -m demo.run "${languages[@]}"

source scripts/toolchains/operating.sh
need_prometheus
# shellcheck disable=SC2154 # ./dev test sets it.
((${#full[@]} == 0)) || need_browser

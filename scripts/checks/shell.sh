files=(dev .ci/run scripts/*.sh scripts/*/*.sh)
with_tool shfmt shfmt --diff --indent 2 --case-indent "${files[@]}"
with_tool shellcheck shellcheck --shell=bash --external-sources "${files[@]}"

with_tool buf buf lint
with_tool buf buf format --diff --exit-code

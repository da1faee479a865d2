# The API must stay compatible with the last release, which is the nearest tag such as v1.2.3.
if release=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then
  released=$(mktemp -d)
  trap 'rm -rf "$released"' EXIT
  git archive "$release" buf.yaml proto | tar -x -C "$released"
  with_tool buf buf breaking --against "$released"
else
  say "there is no release tag to compare the API with"
fi

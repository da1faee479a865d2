# The API must stay compatible with the last release, which is the nearest tag such as v1.2.3.
if release=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then
  need_outside
  git archive "$release" buf.yaml proto | tar -x -C "$OUTSIDE"
  with_tool buf buf breaking --against "$OUTSIDE"
else
  say "there is no release tag to compare the API with"
fi

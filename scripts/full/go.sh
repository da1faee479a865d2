# The library's own tests and its examples again, from another module outside the checkout.
source scripts/toolchains/go.sh
need_python
need_outside

cp -r clients/go "$OUTSIDE/library"
mkdir "$OUTSIDE/user"
cp -r clients/go/examples clients/go/{client,consumer,dryrun}_test.go "$OUTSIDE/user"
(
  cd "$OUTSIDE/user" || exit
  go mod init user
  go mod edit -require=ackgate@v0.1.0 -replace=ackgate=../library
  go mod tidy
  go build -race -o "$OUTSIDE/bin/" ./examples/...
  go test -race -c -o "$OUTSIDE/bin/unit-tests" .
)

INSTALLED_GO=$OUTSIDE/bin "$PYTHON" -m pytest -n0 -k '[go' \
  tests/conformance/test_{own_tests,examples}.py

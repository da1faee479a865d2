source scripts/toolchains/go.sh
unformatted=$(gofmt -l clients/go)
[[ -z $unformatted ]] || fail "run gofmt -w on: $unformatted"
staticcheck=$(go -C clients/go/tools tool -n staticcheck)
cd clients/go || exit
go mod tidy -diff
go vet ./...
"$staticcheck" ./...

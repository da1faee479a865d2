# The programs of scripts/run/go.sh. All use the race detector, so the dependencies compile once.
source scripts/toolchains/go.sh
go -C clients/go build -race -o "$DEV/go/" ./examples/... ./internal/programs/...
go -C clients/go test -race -c -o "$DEV/go/unit-tests" .

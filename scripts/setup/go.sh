source scripts/toolchains/go.sh
build_go_programs clients/go "$DEV/go"
go -C clients/go test -race -c -o "$DEV/go/unit-tests" .

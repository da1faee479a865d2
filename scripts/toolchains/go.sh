# Shared by the Go steps. An older Go fetches the version that go.mod names.
if ! have go; then
  need_tool go
  PATH=$DEV/tools/go/bin:$PATH
fi

# build_go_programs MODULE_FOLDER OUTPUT_FOLDER: builds the programs of scripts/run/go.sh. They and
# the unit tests all use the race detector, so the dependencies are compiled only once.
build_go_programs() {
  go -C "$1" build -race -o "$2/" ./examples/... ./internal/programs/...
}

# Shared by the Go steps. An older Go fetches the version that go.mod names.
if ! have go; then
  need_tool go
  PATH=$DEV/tools/go/bin:$PATH
fi

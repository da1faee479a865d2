# Regenerate the libraries' stubs from the proto. Arguments name languages; none does all four.
run_steps stubs "$@"

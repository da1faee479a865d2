# Check formatting, lints and types. Arguments name steps in scripts/checks/; none runs all.
run_steps checks "$@"

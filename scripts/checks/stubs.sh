# Fails if the committed stubs are not what the proto gives, and leaves them regenerated.
checksums() { git ls-files -z --cached --others --exclude-standard clients | sort -zu | xargs -0 cksum; }

before=$(checksums)
run_steps stubs
diff <(echo "$before") <(checksums) || fail "these stubs were stale. Commit the regenerated ones."

# The library's own tests and its examples again, on the package installed outside the checkout.
source scripts/toolchains/typescript.sh
need_python
need_typescript
need_outside

cp -r "$TYPESCRIPT"/{examples,test,tsconfig.json,tsconfig.programs.json} "$OUTSIDE"
(
  cd "$OUTSIDE" || exit
  echo '{"private": true}' >package.json
  types=$(node -p "require('$TYPESCRIPT/node_modules/@types/node/package.json').version")
  quiet_npm install "./$(quiet_npm pack "$TYPESCRIPT")" "@types/node@$types"
  # This also checks the declarations that the package ships.
  "$TYPESCRIPT/node_modules/.bin/tsc" --project tsconfig.programs.json --skipLibCheck false
)

INSTALLED_TYPESCRIPT=$OUTSIDE "$PYTHON" -m pytest -n0 -k typescript \
  tests/conformance/test_{own_tests,examples}.py

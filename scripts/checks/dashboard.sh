# The dashboard's JavaScript, with the TypeScript library's tools and settings.
source scripts/toolchains/typescript.sh
need_node_modules
PATH=$TYPESCRIPT/node_modules/.bin:$PATH
page=src/http/page

prettier --config "$TYPESCRIPT/.prettierrc" --check "$page" deploy/{grafana,prometheus}
# tsc knows the browser's globals, and finds undefined names.
eslint --config "$TYPESCRIPT/eslint.config.mjs" --rule 'no-undef: off' "$page"/*.js
tsc --noEmit --strict --checkJs --target es2023 --module es2022 "$page"/*.{js,d.ts}

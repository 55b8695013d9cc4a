"""Vite's template in an npm workspace, started from a subfolder: a dev server, tsx and an untracked .env."""

from work import Project, Step

SETUP = r"""
mkdir -p packages/app
echo '{"name": "shop", "private": true, "workspaces": ["packages/*"]}' > package.json
printf '%s\n' node_modules dist .env '*.log' > .gitignore
cd packages/app
tar -xzf "$DOWNLOADS"/create-vite-*.tgz --strip-components=2 package/template-vanilla-ts
npm pkg set devDependencies.vite=7.1.12 devDependencies.typescript=5.8.3 devDependencies.tsx=4.20.6
echo 'console.log(import.meta.env.VITE_API_URL, import.meta.env.VITE_MAPS_KEY)' >> src/main.ts
echo 'const total: number = [1, 2, 3].reduce((sum, n) => sum + n); console.log(total)' > total.ts
cd ../..
git init -q && git add -A && git commit -qm 'Start from the template'
printf '%s\n' VITE_API_URL=http://localhost:8080 VITE_MAPS_KEY=made-up-for-this-test > packages/app/.env
"""

CURL = "curl -fs --retry 20 --retry-delay 1 --retry-connrefused"

STEPS = [
    Step("cat ../../package.json"),
    Step("npm install", varies=True),
    Step("npx --no -- tsx total.ts"),
    Step("npx --no -- vite build -l error && grep -oh 'http://localhost:8080' dist/assets/*.js"),
    Step("npm run -s build -- -l error && grep -c made-up dist/assets/*.js", crosses=True),
    Step("nohup npm run dev -- --port @PORT@ --host 127.0.0.1 > dev.log 2>&1 &"),
    Step(f"{CURL} http://127.0.0.1:@PORT@/"),
    Step("echo 'export const added = 1' > src/added.ts"),
    Step("curl -fs http://127.0.0.1:@PORT@/src/added.ts | head -1", shows="added = 1"),
    Step("ps -eo args | grep -o '[.]bin/vite --port @PORT@'"),
    Step("lsof -nP -iTCP:@PORT@ -sTCP:LISTEN -Fn | grep ^n"),
    Step("kill $(lsof -t -iTCP:@PORT@ -sTCP:LISTEN)"),
    Step("for try in $(seq 50); do lsof -t -iTCP:@PORT@ > /dev/null || break; sleep 0.2; done"),
    Step("curl -s http://127.0.0.1:@PORT@/", status=7),
    Step("git add -A ../.. && git commit -m 'Add a module'"),
]

PROJECT = Project("vite", SETUP, STEPS, start="packages/app")

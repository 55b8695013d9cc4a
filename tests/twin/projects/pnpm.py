"""pnpm, which mise has installed, and which links packages from a store in the home."""

from work import Project, Step

SETUP = r"""
tar -xzf "$DOWNLOADS"/minimist-*.tgz --strip-components=1
npm pkg delete devDependencies scripts
npm pkg set devDependencies.tape=4.0.0 scripts.test='tape test/bool.js test/dash.js' \
  scripts.lookup='npm view is-number@7.0.0 name --fetch-retries 0'
echo node_modules > .gitignore
git init -q && git add -A && git commit -qm 'Import minimist'
"""

STEPS = [
    Step("type -p pnpm node && pnpm --version"),
    Step("pnpm install", varies=True),
    Step("pnpm test | tail -5", shows="# ok"),
    Step("pnpm add ms@2.1.3", varies=True),
    # This needs the store that the commands before it filled.
    Step("rm -rf node_modules && pnpm install --offline --silent && ls node_modules"),
    # Nothing in this line says that it needs a registry.
    Step("npm run -s lookup"),
    Step("git add -A && git commit -m 'Lock the dependencies'"),
]

PROJECT = Project("pnpm", SETUP, STEPS)

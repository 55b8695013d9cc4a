"""npm, nyc and husky, and git across branches that differ in protected and secret files."""

from work import Project, Step

SETUP = r"""
tar -xzf "$DOWNLOADS"/minimist-*.tgz --strip-components=1
npm pkg delete devDependencies scripts
npm pkg set devDependencies.nyc=10.3.2 devDependencies.tape=5.9.0 devDependencies.husky=9.1.7 \
  scripts.test="nyc tape 'test/**/*.js'" scripts.prepare=husky
printf '%s\n' node_modules coverage .nyc_output .env .claude/worktrees > .gitignore
mkdir .vscode .claude .husky
settings() {
  echo "{\"editor.tabSize\": $1}" > .vscode/settings.json
  echo "{\"cleanupPeriodDays\": $1}" > .claude/settings.json
  echo "fetch-retries=$1" > .npmrc
  echo "FIXTURE=branch-$1" > .env.test
  echo "node --check index.js && echo hook $1 ran" > .husky/pre-commit
}
git init -q
settings 2 && git add -A && git commit -qm 'Import minimist'
git switch -qc other
settings 4 && git commit -qam 'Change the settings'
git switch -q main
git init -q --bare ../remote.git
git remote add origin ../remote.git
git push -q origin main other
echo 'SESSION_SECRET=made-up-for-this-test' > .env
npm cache add ms@2.1.3
"""

SETTINGS = "cat .vscode/settings.json .claude/settings.json .npmrc .env.test .husky/pre-commit"

STEPS = [
    Step("npm install", varies=True),
    Step("npm run -s prepare && git config core.hooksPath && ls .husky/_/pre-commit", crosses=True),
    Step("npm test 2>&1 | tail -25", shows="# ok"),
    # Only the user's own cache has this package.
    Step("npm install --silent --offline --ignore-scripts --save-exact ms@2.1.3"),
    Step("git add -A && git commit -m 'Lock the dependencies'"),
    Step("git switch other"),
    Step(f"git status --short && {SETTINGS}"),
    Step("echo '// On other.' >> example/parse.js && git commit -am 'Comment the example'"),
    Step("git switch -c feature main"),
    Step("echo '// A feature.' >> index.js && git commit -am 'Add a feature'"),
    Step("echo 'if (' >> index.js && git commit -qam 'Break it' 2>&1 | grep husky"),
    Step("git restore index.js", crosses=True),
    Step("echo 'A draft.' >> README.md && echo notes > notes.txt && git stash -u"),
    Step("git rebase other"),
    Step("git stash pop"),
    Step(f"git log --format='%h %s' --stat -3 && {SETTINGS}"),
    Step("git add -A && git commit -m 'Add notes'"),
    Step("git push -u origin feature", crosses=True),
    Step("git status -sb && git config branch.feature.remote"),
    Step("git worktree add .claude/worktrees/fix -b fix main"),
    Step("(cd .claude/worktrees/fix && echo fix > fix.txt && git add -A && git commit -m Fix && cat .npmrc)"),
    Step("git worktree add ../beside -b beside other", crosses=True),
    Step("git -C ../beside status -sb", crosses=True),
    Step("git switch main && git merge --no-edit feature fix"),
    Step("git worktree remove .claude/worktrees/fix && git branch -d fix", crosses=True),
    Step("git fetch origin && git branch -a", crosses=True),
    Step("git reset --hard HEAD~1", crosses=True),
    Step(f"git gc -q && git status --short && {SETTINGS}"),
]

PROJECT = Project("minimist", SETUP, STEPS)

//! The well-known places that the sandbox shows or keeps back. Paths without a leading slash start at the user's home.

#![cfg_attr(not(feature = "builtin"), allow(dead_code, reason = "only the built-in tools start a sandbox"))]

/// Programs, libraries and their settings. In these, a command reads only what every user may read.
pub(super) const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/sys",
    "/snap",
    "/nix",
    "/gnu",
    "/run/current-system",
    "/var/lib/dpkg",
    "/var/lib/gems",
    "/var/lib/ca-certificates",
    "/var/cache/fontconfig",
    "/home/linuxbrew",
];

/// Whether every command sees this path, so that naming it needs no further access.
pub(crate) fn is_system_path(path: &str) -> bool {
    let mut folders = SYSTEM.iter().chain(&["/proc", "/dev"]);
    folders.any(|folder| crate::rules::shell::within(path, folder).is_some())
}

/// Installed compilers, interpreters and their version managers. They are shown read-only.
pub(super) const TOOLCHAINS: &str = "
    .rustup .cargo/bin .cargo/env .nvm .config/nvm .volta .fnm .nodenv .n .bun/bin .deno/bin .npm-global
    .yarn/bin .config/yarn/global .pyenv .rye .virtualenvs .rbenv .rvm .gem/ruby .asdf .sdkman .goenv go/bin sdk
    .ghcup .opam .dotnet .juliaup .pixi .nix-profile .linuxbrew miniconda3 anaconda3 miniforge3 micromamba
    .conda/envs .local/bin .local/lib .local/pipx .local/state/mise .local/share/mise .local/share/uv/python
    .local/share/uv/tools .local/share/fnm .local/share/pipx .local/share/pnpm .local/share/pypoetry
    .local/share/virtualenvs .local/share/gem .local/share/fonts";

/// Variables that name a toolchain's folder, or certificates to trust.
pub(super) const TOOLCHAIN_VARIABLES: &str = "
    RUSTUP_HOME NVM_DIR VOLTA_HOME FNM_DIR PNPM_HOME PYENV_ROOT VIRTUAL_ENV CONDA_PREFIX UV_PYTHON_INSTALL_DIR
    UV_TOOL_DIR MISE_DATA_DIR ASDF_DATA_DIR RBENV_ROOT GEM_HOME SDKMAN_DIR JAVA_HOME ANDROID_HOME GOROOT
    DOTNET_ROOT PLAYWRIGHT_BROWSERS_PATH SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE
    CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO";

/// Whether the path is in a toolchain, which every command may read.
pub(crate) fn is_toolchain_path(path: &str, home: &str) -> bool {
    use crate::rules::shell::within;
    let in_home = TOOLCHAINS.split_whitespace().map(|name| std::path::Path::new(home).join(name));
    let named = TOOLCHAIN_VARIABLES.split_whitespace().chain(["PATH"]).filter_map(std::env::var_os);
    let named = named.flat_map(|paths| std::env::split_paths(&paths).collect::<Vec<_>>());
    let folders = in_home.chain(named).filter(|folder| folder.is_absolute());
    let mut folders = folders.map(crate::base::platform::real_path);
    folders.any(|folder| within(path, &folder).is_some() && within(home, &folder).is_none())
}

/// What a program on the `PATH` may need from beside its `bin` folder.
pub(super) const BESIDE_PROGRAMS: &str = "lib lib64 libexec include share";

/// One of these beside a `bin` folder shows that all there is an installation: of conda, Python, Go, Java or Homebrew.
pub(super) const MARKS_OF_INSTALLATION: &str = "conda-meta pyvenv.cfg pkg/tool lib/jvm.cfg Cellar";

pub(super) const MANIFESTS: &[&str] =
    &["package.json", "Cargo.toml", "pyproject.toml", "setup.py", "go.mod", "pom.xml"];

/// Tools' settings. A command gets a copy without the lines that hold secrets.
pub(super) const SETTINGS: &str = "
    .gitconfig .config/git/config .config/git/ignore .config/git/attributes .npmrc .yarnrc .yarnrc.yml
    .config/pnpm/rc .config/pnpm/config.yaml .bunfig.toml .cargo/config .cargo/config.toml .config/pip/pip.conf
    .pip/pip.conf .config/uv/uv.toml .config/pypoetry/config.toml .config/ruff/ruff.toml .config/black .condarc
    .config/go/env .config/mise/config.toml .tool-versions .python-version .node-version .nvmrc .ruby-version
    .gemrc .editorconfig .rustfmt.toml .config/rustfmt/rustfmt.toml";

/// Variables that name a file of settings.
pub(super) const SETTING_VARIABLES: &str = "
    GIT_CONFIG_GLOBAL NPM_CONFIG_USERCONFIG npm_config_userconfig PIP_CONFIG_FILE UV_CONFIG_FILE GOENV
    RIPGREP_CONFIG_PATH";

/// The user's caches, which a command reads. What it writes there goes to a layer of its workspace's own.
pub(super) const CACHES: &str = "
    .cargo/registry .cargo/git go/pkg/mod go/pkg/sumdb .npm/_cacache .npm/_npx .local/share/pnpm/store
    .bun/install/cache .yarn/berry/cache .m2/repository .gradle/caches .gradle/wrapper .cache/go-build
    .cache/pip .cache/uv .cache/pypoetry .cache/pre-commit .cache/yarn .cache/pnpm .cache/node .cache/node-gyp
    .cache/deno .cache/sccache .cache/ccache .cache/ms-playwright .cache/puppeteer .cache/Cypress
    .cache/huggingface/hub";

/// Where tools cache, whether or not the user has these. They are kept for the workspace's next run.
pub(super) const CACHE_ROOTS: &str =
    ".cache .npm .cargo/registry .cargo/git go/pkg .local/share/pnpm/store .m2/repository .gradle/caches";

/// Programs that never look in a cache by themselves.
pub(super) const USE_NO_CACHE: &str = "true false : cd pwd echo printf test [ cat head tail wc ls find grep rg sed awk sort uniq cut tr diff stat jq git";

/// Variables that move a cache, or the build output of all projects.
pub(super) const CACHE_VARIABLES: &str = "
    CARGO_TARGET_DIR GOCACHE GOMODCACHE PIP_CACHE_DIR UV_CACHE_DIR npm_config_cache NPM_CONFIG_CACHE
    PRE_COMMIT_HOME SCCACHE_DIR CCACHE_DIR";

/// Variables that move one of the home's folders.
pub(super) const MOVED_FOLDERS: &[(&str, &str)] = &[
    (".cargo", "CARGO_HOME"),
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".gradle", "GRADLE_USER_HOME"),
    ("go", "GOPATH"),
];

/// Where tools keep locks, logs and the like in passing. Nobody misses the user's, or needs a command's.
pub(super) const INCIDENTAL: &str = "
    .cache .npm .cargo .rustup .nvm .pyenv .local/state .local/share/pnpm .local/share/uv .local/share/virtualenv
    .config/go .config/configstore .config/pnpm .config/procps go .gradle .m2 .bun .yarn .pki .lesshst
    .wget-hsts .python_history .node_repl_history";

/// These stay closed even if a folder above them is opened.
pub(super) const CREDENTIALS: &str = "
    .ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .pypirc .pgpass .pg_service.conf .postgresql
    .git-credentials .vault-token .cargo/credentials .cargo/credentials.toml .config/gh .config/gcloud
    .config/git/credentials .config/op .config/rclone .config/sops .config/github-copilot .terraform.d
    .password-store .local/share/keyrings .m2/settings.xml .gradle/gradle.properties .gem/credentials
    .cache/huggingface/token .cache/docket .claude .claude.json .codex .gemini .cursor .copilot
    .local/share/opencode .bash_history .zsh_history .python_history .psql_history .mozilla
    .config/google-chrome .config/chromium /etc/shadow /etc/ssl/private";

/// Settings at the top of a workspace that are protected whatever the rules say, as is what they link to.
pub(super) const WORKSPACE_SETTINGS: &str = "
    .claude .claude/settings.json .claude/settings.local.json .codex .gemini .cursor .opencode opencode.json
    .mcp.json .github/hooks .vscode .husky .githooks .envrc";

/// Folders whose own names are free, but which hold protected or secret ones. A link in their place would
/// let those be reached under another name.
pub(super) const HOLD_SETTINGS: &[&str] = &[".github", ".vscode", ".config", ".docker", ".cargo"];

/// Installed packages ship test keys and editor settings, which are neither the user's secrets nor in effect.
pub(super) const PACKAGE_FOLDERS: &[&str] = &["node_modules", "site-packages"];

pub(super) const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"];

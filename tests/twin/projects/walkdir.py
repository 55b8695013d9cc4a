"""cargo under rustup, in a home that has no cache of crates yet."""

from work import Project, Step

SETUP = r"""
tar -xzf "$DOWNLOADS"/cargo/registry/cache/*/walkdir-*.crate --strip-components=1
git init -q && git add -A && git commit -qm 'Import walkdir'
# A public certificate that git does not track yet.
node --print 'tls.rootCertificates[0]' > ca.pem
"""

STEPS = [
    Step("rustc --print sysroot && cargo --version"),
    Step("cargo fetch -q"),
    Step("cargo build", varies=True),
    Step("cargo test --lib 2>&1 | grep '^test ' | sed 's/; finished.*//'", shows="result: ok"),
    Step("cargo add -q itoa@=1.0.15 && cargo fetch -q"),
    Step(
        "mkdir examples && echo 'fn main(){print!(\"{}\",itoa::Buffer::new().format(7))}' > examples/seven.rs"
    ),
    Step("cargo fmt && cargo run -q --example seven 2> /dev/null"),
    Step("git add -A && git commit -m 'Add an example'"),
    # Many test suites make repositories in temporary folders.
    Step("copy=$(mktemp -d) && git clone -q . $copy && git -C $copy log --oneline && rm -rf $copy"),
]

PROJECT = Project("walkdir", SETUP, STEPS)

//! What the first start writes into the data folder. Later starts leave it as its owner has edited it.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use docket_runtime::channel::{Scope, Token, Tokens};
use docket_runtime::{Home, Runtime, ShippedPolicy, os_user};

use crate::Result;

/// docket's home, with the desk's rules. Whoever starts the desk is its first lead.
pub fn home(data: &Path) -> Result<Home> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(data);
    made.map_err(|error| {
        format!("cannot make {}: {error}; choose another folder with --data", data.display())
    })?;
    let home = Home::at(data.canonicalize()?.join("docket"));
    if !home.exists() {
        home.set_up()?;
        fs::write(home.policies().join("assistant.json"), include_str!("../policies.json"))?;
        home.install(ShippedPolicy::all().filter(|policy| policy.name == "secrets"))?;
        let config = include_str!("../config.toml").replace("\"you\"", &serde_json::to_string(&os_user())?);
        fs::write(home.path().join("config.toml"), config)?;
    }
    Ok(home)
}

/// The keys are docket's API tokens, so `docket token` makes more of them and revokes them.
pub async fn keys(runtime: &Runtime, data: &Path) -> Result<Tokens> {
    let tokens = Tokens::of(runtime);
    for role in ["client", "editor"] {
        let path = data.join(format!("{role}.key"));
        if !path.exists() {
            let mut token = Token::new(role, Scope::Agent);
            token.role = role.into();
            let secret = tokens.create(token, &os_user()).await?;
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)?
                .write_all(secret.as_bytes())?;
        }
    }
    Ok(tokens)
}

pub fn first_lead(runtime: &Runtime) -> Result<String> {
    let first = runtime.config().groups.get("support-leads").and_then(|leads| leads.first());
    Ok(first
        .ok_or("nobody could approve a ticket; name the group support-leads in docket's config.toml")?
        .clone())
}

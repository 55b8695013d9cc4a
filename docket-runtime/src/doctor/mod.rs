//! Checks each part of an installation, and tells what this system cannot enforce: `docket doctor`.

use std::path::Path;

use serde::Serialize;

use crate::audit::AuditLog;
use crate::base::home::Home;
use crate::base::plural::count;
use crate::base::settings::Config;
use crate::checkpoint::Rehearsal;
use crate::exec::sandbox::{Support, namespace_obstacles};
use crate::hosts::{HookHealth, check_hooks};

/// The state of one part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// It works.
    Ok,
    /// It works, but protects less than it could.
    Warning,
    /// It does not work.
    Broken,
}

/// What one check found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The part that was checked, such as `policies`.
    pub check: &'static str,
    /// Its state.
    pub status: Health,
    /// What was found, with the fix for any fault.
    pub detail: String,
}

/// The error tells why the part is broken.
type Checked = Result<(Health, String), String>;

/// Checks the home, the sandbox, and the hooks of the user and of the project in this folder.
pub fn examine(home: &Home, project: &Path) -> Vec<Finding> {
    let config = home.config().map_err(|error| error.to_string());
    let settings = config.clone().unwrap_or_default();
    let checks = [
        ("home", folder(home)),
        ("settings", config.map(|_| (Health::Ok, "valid".into()))),
        ("policies", policies(home, &settings)),
        ("starters", Ok(starters(home))),
        ("workflows", workflows(home)),
        ("store", store(home)),
        ("log", log(home)),
    ];
    let sandbox = sandbox(&settings).into_iter().map(|found| ("sandbox", Ok(found)));
    let finding = |(check, found): (_, Checked)| {
        let (status, detail) = found.unwrap_or_else(|fault| (Health::Broken, fault));
        Finding { check, status, detail }
    };
    checks.into_iter().chain(sandbox).chain(hooks(home, project)).map(finding).collect()
}

fn hooks(home: &Home, project: &Path) -> impl Iterator<Item = (&'static str, Checked)> {
    check_hooks(home, project).into_iter().map(|health| match health {
        HookHealth::Working(detail) => ("hooks", Ok((Health::Ok, detail))),
        HookHealth::Unguarded(detail) => ("hooks", Ok((Health::Warning, detail))),
        HookHealth::Broken(fault) => ("hooks", Err(fault)),
    })
}

fn folder(home: &Home) -> Checked {
    let path = home.path().display();
    if home.is_read_only() {
        return Err(format!(
            "{path} cannot be written, so every call is refused; check its owner, permissions and disk"
        ));
    }
    Ok(match home.is_private() {
        None => (
            Health::Warning,
            format!("{path} does not exist, so hooks and services refuse to work; `docket init` makes it"),
        ),
        Some(_) if !home.exists() => {
            (Health::Warning, format!("{path} is not a home yet; `docket init` makes it one"))
        }
        Some(true) => (Health::Ok, path.to_string()),
        Some(false) => (Health::Warning, format!("other users can look into {path}; run `chmod 700` on it")),
    })
}

fn policies(home: &Home, config: &Config) -> Checked {
    let policies = home.load_policies().map_err(|problems| problems.to_string())?;
    let (number, version) = (policies.rules().len(), policies.version().to_owned());
    let failed = Rehearsal::new(policies, config.clone(), Some(home))
        .examples()
        .filter(|example| example.failure.is_some())
        .count();
    Ok(match (number, failed) {
        (0, _) => (
            Health::Warning,
            "there are none, so every call that writes asks; `docket init` writes the starter ones".into(),
        ),
        (_, 0) => (Health::Ok, format!("{}, version {version}", count(number as u64, "policy", "policies"))),
        _ => (
            Health::Warning,
            format!("{}; see `docket policies test`", count(failed as u64, "example fails", "examples fail")),
        ),
    })
}

fn starters(home: &Home) -> (Health, String) {
    let due: Vec<_> = home.plan_upgrade().into_iter().filter(|file| file.due).map(|file| file.name).collect();
    let offered = home.policies_on_offer().join(" ");
    let offer = match offered.is_empty() || !home.exists() {
        true => String::new(),
        false => {
            format!(". To be asked less about what stays in the sandbox, run `docket policies add {offered}`")
        }
    };
    if due.is_empty() {
        return (Health::Ok, format!("no upgrade is due{offer}"));
    }
    (
        Health::Warning,
        format!("docket ships newer policies ({}); run `docket policies upgrade`{offer}", due.join(", ")),
    )
}

fn workflows(home: &Home) -> Checked {
    let names: Vec<_> = home
        .workflows()
        .map_err(|error| error.to_string())?
        .into_iter()
        .map(|workflow| workflow.name)
        .collect();
    Ok((Health::Ok, names.join(", ")))
}

fn store(home: &Home) -> Checked {
    let described = AuditLog::of(home).check_store().map_err(|error| error.to_string())?;
    Ok((Health::Ok, described.unwrap_or_else(|| "none yet; the first call makes it".into())))
}

fn log(home: &Home) -> Checked {
    let verification = AuditLog::of(home).verify(None, &mut |_, _| {}).map_err(|error| error.to_string())?;
    let entries = count(verification.entries, "entry", "entries");
    match (verification.fault, verification.breaks.len()) {
        (Some(fault), _) => Err(fault.reason),
        (None, 0) => Ok((Health::Ok, format!("it verifies: {entries}"))),
        (None, breaks) => Ok((
            Health::Warning,
            format!(
                "it verifies: {entries}, with {}",
                count(breaks as u64, "recorded break", "recorded breaks")
            ),
        )),
    }
}

fn sandbox(config: &Config) -> Vec<(Health, String)> {
    if !config.sandbox.enabled {
        return vec![(
            Health::Warning,
            "it is turned off in config.toml, so commands run with all of your rights".into(),
        )];
    }
    let support = Support::probe(&config.sandbox);
    let mechanisms = [
        support.namespaces.then(|| "private mounts, processes and network".into()),
        (support.landlock > 0).then(|| format!("Landlock {}", support.landlock)),
    ];
    let in_use = support.exists().then(|| {
        (
            Health::Ok,
            mechanisms.into_iter().flatten().chain(["seccomp".into()]).collect::<Vec<_>>().join("; "),
        )
    });
    let causes = if support.namespaces { Vec::new() } else { namespace_obstacles(&config.sandbox) };
    let warnings = causes.into_iter().chain(support.gaps().into_iter().map(str::to_owned));
    in_use.into_iter().chain(warnings.map(|warning| (Health::Warning, warning))).collect()
}

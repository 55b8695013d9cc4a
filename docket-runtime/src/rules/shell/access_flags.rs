//! The options with which `docket exec` asks for more than the sandbox gives.
//!
//! This is their one list. The command line, the hooks and the `bash` tool all read it.

use serde_json::json;

use super::SandboxAccess;

/// One such option.
#[derive(Debug)]
#[non_exhaustive]
pub struct AccessFlag {
    /// Its name, without the dashes.
    pub name: &'static str,
    /// What its value is called. A switch has none.
    pub value: Option<&'static str>,
    /// What it asks for.
    pub help: &'static str,
    /// The field of [`SandboxAccess`] that it fills.
    field: &'static str,
}

impl SandboxAccess {
    /// The options of `docket exec` that ask for access.
    pub const FLAGS: &[AccessFlag] = &[
        AccessFlag {
            name: "host",
            value: Some("NAME"),
            field: "hosts",
            help: "One host to reach, as NAME or NAME:PORT",
        },
        AccessFlag { name: "network", value: None, field: "network", help: "The whole network" },
        AccessFlag { name: "sockets", value: None, field: "sockets", help: "Unix sockets, such as Docker's" },
        AccessFlag {
            name: "read",
            value: Some("PATH"),
            field: "read",
            help: "A hidden file or folder to read",
        },
        AccessFlag {
            name: "write",
            value: Some("PATH"),
            field: "write",
            help: "A further file or folder to write",
        },
        AccessFlag { name: "env", value: Some("NAME"), field: "env", help: "A secret variable to keep" },
        AccessFlag {
            name: "port",
            value: Some("N"),
            field: "ports",
            help: "A port of this machine's loopback to connect to, such as your database's",
        },
        AccessFlag {
            name: "listen",
            value: Some("N"),
            field: "listen",
            help: "A port of the run's loopback to show on this machine's, such as a dev server's",
        },
    ];

    /// Adds what one use of an option asks for. A switch ignores `value`.
    pub fn add_flag(&mut self, flag: &AccessFlag, value: &str) -> Result<(), String> {
        let field = match flag.value {
            None => json!(true),
            Some(_) if flag.field == "hosts" => json!([crate::rules::policy::read_host(value)?]),
            Some("N") => json!([value.parse::<u16>().ok()]),
            Some(_) => json!([Some(value).filter(|value| !value.is_empty())]),
        };
        let wanted = if flag.value == Some("N") { "a port from 1 to 65535" } else { "a value" };
        let more = serde_json::from_value(json!({flag.field: field}))
            .map_err(|_| format!("`--{}` takes {wanted}", flag.name))?;
        self.add(&more);
        Ok(())
    }

    /// The arguments of `docket exec` that ask for this.
    #[cfg(feature = "hosts")]
    pub(crate) fn as_flags(&self) -> Vec<String> {
        let fields = json!(self);
        let words_of = |AccessFlag { name, field, .. }: &AccessFlag| match &fields[field] {
            serde_json::Value::Bool(true) => vec![format!("--{name}")],
            serde_json::Value::Array(values) => values
                .iter()
                .map(|value| format!("--{name}={}", value.as_str().map_or(value.to_string(), str::to_owned)))
                .collect(),
            _ => Vec::new(),
        };
        Self::FLAGS.iter().flat_map(words_of).collect()
    }

    /// Makes its relative paths start from `folder`. One that starts with `~` is not relative.
    pub fn start_paths_at(&mut self, folder: &std::path::Path) {
        let paths = self.read.iter_mut().chain(&mut self.write);
        for path in paths.filter(|path| super::within(path, "~").is_none()) {
            *path = folder.join(&*path).to_string_lossy().into_owned();
        }
        self.add(&Self::default());
    }
}

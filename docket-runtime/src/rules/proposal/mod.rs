//! The one builder of `allow` rules, for an approver's lasting answers and for `docket policies suggest`.
//!
//! A held call becomes a list of [`Need`]s, each with a [`Shape`] that writes its rule. `shapes` has those
//! that are learnt from several calls, and `single` those that one call is enough for.

mod shapes;
mod single;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::policy::{Defaults, Judgement, ToolKind};
use super::shell::{Command, Effects, SandboxAccess, Surroundings};
pub(crate) use shapes::{Need, Shape};
pub(crate) use single::Single;

/// How far a rule may reach beyond the calls that it is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Width {
    /// Only that very command, file or call.
    Exact,
    /// A whole remote, host or tool where the call has one, and otherwise exact.
    Sensible,
    /// Only the values that several calls had.
    Listed,
    /// Also other values, in the places where several calls differed.
    Varying,
}

/// A call that no rule allows yet.
pub(crate) struct HeldCall<'a> {
    pub(crate) tool: &'a str,
    pub(crate) kind: ToolKind,
    pub(crate) declares_paths: bool,
    pub(crate) arguments: &'a Value,
    pub(crate) judgement: &'a Judgement,
    pub(crate) effects: Option<(&'a Effects, &'a Surroundings<'a>)>,
    pub(crate) defaults: Defaults,
}

const NOT_PLAIN: &str = "a rule cannot name a part of it safely";

impl<'a> HeldCall<'a> {
    /// The commands that have no rule, each with the access that its program needs.
    pub(crate) fn uncovered_commands(&self) -> Vec<(&'a Command, SandboxAccess)> {
        let coverage = &self.judgement.coverage;
        let commands = self.effects.iter().flat_map(|(effects, _)| coverage.uncovered_commands(effects));
        commands.map(|command| (command, command.needs.clone())).collect()
    }

    /// What rules must cover: these `commands` with their access, and the rest of the call. The error says why none can.
    pub(crate) fn needs(
        &self,
        commands: &[(&Command, SandboxAccess)],
        width: Width,
    ) -> Result<Vec<Need>, &'static str> {
        let may_vary = width == Width::Varying;
        let mut needs = Vec::new();
        if let Some((effects, surroundings)) = self.effects {
            if self.judgement.coverage.unknown(effects).is_some() {
                return Err("a part of it is unknown until it runs");
            }
            let workspace = surroundings.workspace;
            for (command, access) in commands {
                needs.push(match width {
                    Width::Exact | Width::Sensible => {
                        Single::of_command(command, access, workspace, width)?.into()
                    }
                    Width::Listed | Width::Varying => {
                        Need::of_command(command, access, workspace, may_vary).ok_or(NOT_PLAIN)?
                    }
                });
            }
            for (command, file, _) in
                self.judgement.coverage.uncovered_files(effects, surroundings, self.defaults)
            {
                let need = Need::of_file(self.tool, (command, file), workspace, may_vary);
                needs.push(need.filter(|_| is_plain_tool(self.tool)).ok_or(NOT_PLAIN)?);
            }
        }
        if needs.is_empty() && self.kind != ToolKind::Shell {
            needs.push(self.need_of_call(width).ok_or(NOT_PLAIN)?);
        }
        Ok(needs)
    }

    fn need_of_call(&self, width: Width) -> Option<Need> {
        // A rule for a whole tool would also cover every file that the tool is given.
        let whole = Single::of_tool(self.tool, self.arguments)
            .filter(|_| width == Width::Sensible && !self.declares_paths);
        whole.map(Need::from).or_else(|| {
            Need::of_call(self.tool, self.arguments, width == Width::Varying)
                .filter(|_| is_plain_tool(self.tool))
        })
    }
}

/// Whether a `tool` match would read this as the one name, and not as a glob or a list.
fn is_plain_tool(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.:/".contains(&b))
}

impl Shape {
    /// The whole policy for one role. Its id starts with `origin`, and is the same whenever the rest is.
    pub(crate) fn policy(&self, origin: &str, role: &str, rows: &[&[Value]]) -> Value {
        let rule = self.rule(rows);
        let hash = hex::encode(&Sha256::digest(json!([role, rule]).to_string())[..4]);
        let mut policy = json!({"id": format!("{origin}-{}-{hash}", self.name()), "applies_to": [role], "action": "allow"});
        for (field, value) in rule.as_object().into_iter().flatten() {
            policy[field] = value.clone();
        }
        policy
    }
}

/// The text of a policy file, with one rule on each line.
pub(crate) fn file_of(policies: &[Value]) -> String {
    let lines: Vec<_> = policies.iter().map(|policy| format!("  {policy}")).collect();
    format!("[\n{}\n]\n", lines.join(",\n"))
}

//! The rules that an approver is offered with a request. The call is judged under each before it is offered,
//! so none is offered that would not let the call through, with the access that it needs.

use serde_json::Value;

use super::given_access::authority_of_port;
use super::{Assessment, Judge, ResolvedCall};
use crate::approval::{ORIGIN, RULES_FILE};
use crate::rules::policy::{Action, HostRequest, Judgement, LONGEST_RULE, PolicySet, Source, is_plain_role};
use crate::rules::proposal::{HeldCall, Need, Shape, Single, Width, file_of};
use crate::rules::redact::{Redacted, Redactor};
use crate::rules::render::visible;
use crate::rules::shell::{Command, SandboxAccess};

/// Programs that work through the proxy as they would with the whole network.
const WEB_CLIENTS: &[&str] = &["curl", "wget"];
const SECRET: &str = "a part of it is secret";

impl ResolvedCall<'_> {
    /// The text of the narrowest policy file that would allow this call, if one can.
    pub(in crate::checkpoint) fn exact_policies(
        &self,
        judge: &Judge,
        assessed: &Assessment,
    ) -> Option<Redacted> {
        if !assessed.shown.is_same_as(self.arguments) || !self.asked_access().is_empty() {
            return None;
        }
        let needs = self
            .as_held(judge, &assessed.judgement, |held| held.needs(&held.uncovered_commands(), Width::Exact));
        let needs = needs.ok()?;
        // Two files may need the same rule, and ids must be unique among all files.
        let stem = crate::base::keys::hashed(&file_of(&self.policies_for(&needs, "")));
        let policies = self.policies_for(&needs, &format!("always-{}", &stem[..8]));
        let (_, judgement) = self.judge_with(&policies, judge, &assessed.redactor).ok()?;
        passes(&judgement).then(|| self.shown_file(&policies, &assessed.redactor).ok()).flatten()
    }

    /// What a lasting answer would allow, in words and as the text of its rules. The error says why there are none.
    pub(in crate::checkpoint) fn sensible_policies(
        &self,
        judge: &Judge,
        assessed: &Assessment,
    ) -> Result<(Vec<Redacted>, Redacted), String> {
        let redactor = &*assessed.redactor;
        // Hosts come first, since a command whose hosts are allowed may need no rule of its own.
        let mut needs = self.needed_hosts(judge, &assessed.judgement)?;
        let with_hosts = match needs.is_empty() {
            true => None,
            false => Some(self.judge_with(&self.policies_for(&needs, ORIGIN), judge, redactor)?.1),
        };
        let so_far = with_hosts.as_ref().unwrap_or(&assessed.judgement);
        let mut wanted = SandboxAccess::default();
        if !passes(so_far) {
            needs.extend(self.as_held(judge, so_far, |held| {
                let commands = self.commands_to_allow(held);
                commands.iter().for_each(|(_, access)| wanted.add(access));
                let needs = held.needs(&commands, Width::Sensible)?;
                let is_open = |command| self.machine.git_forecast(command, &|_| false).has_open_remote;
                match commands.iter().any(|(command, _)| command.program == "git" && is_open(command)) {
                    true => Err("you have not set up that remote, so an agent could point it anywhere"),
                    false => Ok(needs),
                }
            })?);
        }
        if !assessed.shown.is_same_as(self.arguments) && needs.iter().any(|need| need.shape.quotes_the_call())
        {
            return Err(SECRET.into());
        }
        let policies = self.policies_for(&needs, ORIGIN);
        let (set, judgement) = self.judge_with(&policies, judge, redactor)?;
        let call = ResolvedCall { policies: &set, ..*self };
        if self.spec.is_builtin
            && !wanted.is_empty()
            && !call.is_given(wanted, &judgement)
            && passes(&judgement)
        {
            return Err("another command in the line would share the access that a rule gives".into());
        }
        if !passes(&judgement) || policies.is_empty() {
            let is_remote = |need: &Need| matches!(need.shape, Shape::Single(Single::Remote { .. }));
            let lacks_git = || self.as_held(judge, &judgement, |held| !held.uncovered_commands().is_empty());
            return Err(match needs.iter().any(is_remote) && lacks_git() {
                true => "it is more than a plain push or fetch".into(),
                false => "it would be held even with a rule".into(),
            });
        }
        let mut words: Vec<_> = needs.iter().map(|need| redactor.text(&visible(&need.in_words()))).collect();
        words.dedup();
        Ok((words, self.shown_file(&policies, redactor)?))
    }

    /// The hosts and ports that the call asks for, and those that its web clients name.
    fn needed_hosts(&self, judge: &Judge, judgement: &Judgement) -> Result<Vec<Need>, String> {
        if !self.has_proxy() {
            return Ok(Vec::new());
        }
        let SandboxAccess { mut hosts, ports, .. } = self.asked_access();
        hosts.extend(ports.into_iter().map(authority_of_port));
        let commands = self.as_held(judge, judgement, |held| {
            let clients = held.uncovered_commands().into_iter().filter(|(command, _)| is_web_client(command));
            clients.flat_map(|(command, _)| command.hosts.clone()).collect::<Vec<_>>()
        });
        hosts.extend(commands.into_iter().map(|host| host.authority));
        hosts.retain(|host| !self.may_reach(host));
        let need = |host: &String| match HostRequest::of_authority(host)
            .and_then(|request| self.rule_against(&request))
        {
            Some(rule) => Err(format!("the policy '{rule}' restricts {host}")),
            None => {
                Single::of_host(host).map(Need::from).ok_or_else(|| "its host has no plain name".to_owned())
            }
        };
        hosts.iter().map(need).collect()
    }

    /// The commands that get a rule, each with the access that the rule gives it.
    fn commands_to_allow<'h>(&self, held: &HeldCall<'h>) -> Vec<(&'h Command, SandboxAccess)> {
        let Some((effects, surroundings)) = held.effects else { return Vec::new() };
        let (mut asked, has_proxy) = (self.asked_access(), self.has_proxy());
        if has_proxy {
            (asked.hosts, asked.ports) = Default::default();
        }
        let mut commands = held.uncovered_commands();
        if !asked.is_empty() {
            // A line's commands share its access, so each that might use it needs a rule that gives it.
            let all = effects.commands.iter().filter(|command| command.needs_rule);
            let may_use_it =
                |command: &Command| command.runs_code || !command.described || !command.needs.is_empty();
            let has_users = all.clone().any(may_use_it);
            let is_uncovered =
                |command: &Command| commands.iter().any(|(other, _)| std::ptr::eq(*other, command));
            let chosen = all.filter(|command| !has_users || may_use_it(command) || is_uncovered(command));
            commands = chosen.map(|command| (command, command.needs.clone())).collect();
        }
        for (command, access) in &mut commands {
            access.network &= !(has_proxy && is_web_client(command));
            access.read.retain(|path| self.machine.found_at(&surroundings.absolute(path)).is_some());
            access.env.retain(|name| self.machine.has_variable(name));
            access.add(&asked);
        }
        commands
    }

    fn as_held<T>(&self, judge: &Judge, judgement: &Judgement, use_it: impl FnOnce(&HeldCall) -> T) -> T {
        let surroundings = self.resolved.map(|resolved| resolved.surroundings());
        use_it(&HeldCall {
            tool: &self.spec.name,
            kind: self.spec.tool_kind(),
            declares_paths: !self.spec.paths.is_empty(),
            arguments: self.arguments,
            judgement,
            effects: self.resolved.map(|resolved| &resolved.effects).zip(surroundings.as_ref()),
            defaults: judge.defaults,
        })
    }

    fn policies_for(&self, needs: &[Need], origin: &str) -> Vec<Value> {
        let mut policies = Vec::new();
        for policy in needs.iter().map(|need| need.shape.policy(origin, &self.caller.role, &[&need.values])) {
            // More could never be shown, and a line may have thousands of commands.
            if policies.len() < 100 && !policies.contains(&policy) {
                policies.push(policy);
            }
        }
        policies
    }

    fn judge_with(
        &self,
        policies: &[Value],
        judge: &Judge,
        redactor: &Redactor,
    ) -> Result<(PolicySet, Judgement), String> {
        let source = Source { name: RULES_FILE.into(), text: file_of(policies) };
        if source.text.len() > LONGEST_RULE {
            return Err("its rules would be too long to read".into());
        }
        let set = self.policies.with(&source).ok().filter(|_| is_plain_role(&self.caller.role));
        let set = set.ok_or("a rule cannot name a part of it safely")?;
        let judgement = judge.call(&ResolvedCall { policies: &set, ..*self }, redactor)?.judgement;
        Ok((set, judgement))
    }

    /// What is saved must be what a person reads, so nothing in it may be masked or invisible.
    fn shown_file(&self, policies: &[Value], redactor: &Redactor) -> Result<Redacted, &'static str> {
        let text = file_of(policies);
        if text.lines().any(|line| visible(line) != line) {
            return Err("a part of it cannot be shown as it is");
        }
        Some(redactor.text(&text)).filter(|masked| **masked == text).ok_or(SECRET)
    }
}

fn passes(judgement: &Judgement) -> bool {
    judgement.verdict().action < Action::RequireApproval
}

fn is_web_client(command: &Command) -> bool {
    WEB_CLIENTS.contains(&command.program.as_str()) && !command.hosts.is_empty()
}

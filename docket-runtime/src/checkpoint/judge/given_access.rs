//! Whether the rules already give the access that a command asks for, so that it needs no person.

use std::net::IpAddr;
use std::num::NonZeroU16;

use super::ResolvedCall;
use crate::rules::policy::{HostRequest, Judgement};
use crate::rules::shell::{SandboxAccess, Surroundings};

impl ResolvedCall<'_> {
    pub(super) fn asks_beyond_the_rules(&self, judgement: &Judgement) -> bool {
        let asked = self.asked_access();
        !asked.is_empty() && !self.is_given(asked, judgement)
    }

    /// What a command gets if the rules allow it. A port that it asks for goes before a server of the run's own.
    pub(in crate::checkpoint) fn access_by_rule(&self, judgement: &Judgement) -> SandboxAccess {
        let mut ports = self.asked_access().ports;
        ports.retain(|port| self.may_reach(&authority_of_port(*port)));
        let mut access = self.access(judgement, false);
        access.add(&SandboxAccess { ports, ..SandboxAccess::default() });
        access
    }

    /// Whether the command gets all of `wanted` unasked: from its own rules, or through the proxy.
    pub(super) fn is_given(&self, mut wanted: SandboxAccess, judgement: &Judgement) -> bool {
        let Some(surroundings) = self.resolved.map(|resolved| resolved.surroundings()) else { return false };
        wanted.hosts.retain(|host| !self.may_reach(host));
        wanted.ports.retain(|port| !self.may_reach(&authority_of_port(*port)));
        for path in wanted.read.iter_mut().chain(&mut wanted.write) {
            let from_workspace =
                Surroundings { folder: surroundings.workspace, ..surroundings }.absolute(path);
            *path = surroundings.resolve(&from_workspace).unwrap_or(from_workspace);
        }
        let given = self.access(judgement, false);
        wanted.add(&given);
        wanted == given
    }

    /// Whether the command runs where `host` rules have an effect.
    pub(super) fn has_proxy(&self) -> bool {
        self.spec.is_builtin && self.spec.shell_line.is_some() && self.sandbox_facts().is_full
    }

    /// The rule that holds or blocks requests to this host: one of docket's, or of the coding agent's own.
    pub(super) fn rule_against(&self, request: &HostRequest) -> Option<String> {
        let hosted = self.caller.options.hosted.as_ref().and_then(|hosted| hosted.rules.as_ref());
        let mut sets = std::iter::once(self.policies).chain(hosted.map(|rules| &*rules.policies));
        sets.find_map(|set| set.judge_request(&self.caller.role, request).restricted_by).map(|(_, id)| id)
    }

    /// Whether the proxy lets anything through to `NAME` or `NAME:PORT`.
    pub(super) fn may_reach(&self, authority: &str) -> bool {
        let Some(mut request) = HostRequest::of_authority(authority) else { return false };
        // No rule names port 0, so a rule for one port does not pass for the whole host.
        request.port = request.port.or(Some(0));
        let verdict = self.policies.judge_request(&self.caller.role, &request);
        let may_be_private = request.host == "localhost" || request.host.parse::<IpAddr>().is_ok();
        // The proxy on another machine knows only those of this one's rules that its clearance names.
        let is_known_there = || {
            let mut named =
                self.lasting_hosts().into_iter().filter_map(|host| HostRequest::of_authority(&host));
            named.any(|named| {
                named.host == request.host && named.port.is_none_or(|port| Some(port) == request.port)
            })
        };
        (if may_be_private { verdict.is_named } else { verdict.is_allowed })
            && self.rule_against(&request).is_none()
            && (!self.caller.options.is_elsewhere || is_known_there())
            && self.has_proxy()
    }

    /// The hosts that lasting answers give to the caller's commands, and that no rule restricts.
    pub(in crate::checkpoint) fn lasting_hosts(&self) -> Vec<String> {
        let of_answers =
            self.policies.special_rules().filter(|rule| rule.file == crate::approval::RULES_FILE);
        let matches =
            of_answers.map(|rule| &rule.written["match"]).filter(|matched| matched["type"] == "host");
        let is_free = |host: &&str| {
            HostRequest::of_authority(host).is_some_and(|host| self.rule_against(&host).is_none())
        };
        matches
            .filter_map(|matched| matched["names"][0].as_str())
            .filter(is_free)
            .map(str::to_owned)
            .collect()
    }
}

/// How a `host` rule names a port of the machine's loopback.
pub(super) fn authority_of_port(port: NonZeroU16) -> String {
    format!("localhost:{port}")
}

//! Step 2: judges a call, and gathers all that its commit and its run will need.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::admit::{AdmittedCall, Runner};
use super::amendments::Amendments;
use super::delegation::Delegation;
use super::entry::{ARGUMENT_BYTES, DecisionEntry, EarlyRefusal, Label, ReplayDetails, TEXT_BYTES};
use super::idempotency::Idempotency;
use super::judge::{Assessment, ResolvedCall, Secrecy};
use super::memory::{Account, Memory, RunKey, RunValues, ValueNotes};
use super::record::KeptArguments;
use super::snapshot::Risks;
use super::{ApprovalMode, Caller, Checkpoint, MinimumVerdict, Refusal, RefusalKind};
use crate::approval::{ApprovalDetails, OfferTerms, Scopes};
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::sandbox_name;
use crate::rules::policy::{Action, Hook, Judgement, PolicySet, RuleInput, RunPast, ToolKind};
use crate::rules::redact::{Redacted, Redactor};
use crate::rules::shell::SandboxAccess;
use crate::store::Durability;

pub(super) struct Decision {
    pub(super) pending: Arc<PendingDecision>,
    pub(super) findings: Findings,
}

/// A judged call or text that has yet to be committed. All in it is masked, so the store may have it.
pub(super) struct PendingDecision {
    pub(super) entry: DecisionEntry,
    /// All of the content, for an approver. It is null for a call that nobody can be asked about.
    pub(super) shown: Redacted<Value>,
    pub(super) judgement: Judgement,
    pub(super) durability: Durability,
    pub(super) runner: Runner,
    pub(super) mode: ApprovalMode,
    pub(super) timeout: Option<Duration>,
    pub(super) account: Account,
    /// What only a call has. For a text, it is empty.
    pub(super) call: CallTerms,
}

#[derive(Default)]
pub(super) struct CallTerms {
    /// Empty unless a person may be asked.
    pub(super) details: ApprovalDetails,
    /// What a command gets beyond the sandbox if the rules allow it, and if a person approves it.
    pub(super) access_by_rule: SandboxAccess,
    pub(super) access_if_approved: SandboxAccess,
    pub(super) private_network: bool,
    pub(super) lasting_hosts: Vec<String>,
    /// Its scopes, and the ids of the lasting answers that it was judged with. `None` if no answer could matter.
    pub(super) answers: Option<(Scopes, Vec<String>)>,
    pub(super) for_offer: Option<OfferTerms>,
    pub(super) kept: KeptArguments,
    pub(super) amendments: Amendments,
    pub(super) idempotency: Option<Idempotency>,
    pub(super) delegation: Delegation,
    pub(super) is_leased: bool,
    /// What its run remembers of the values that it writes, if it passes.
    pub(super) written_values: ValueNotes,
}

/// What running the tool and screening its result need from the decision. It is never stored.
pub(super) struct Findings {
    pub(super) policies: Arc<PolicySet>,
    /// Knows the secrets in the arguments, which the result may repeat.
    pub(super) redactor: Redactor,
    pub(super) secrecy: Secrecy,
    /// The very commands and paths that were judged.
    pub(super) resolved: Option<ResolvedEffects>,
    /// For a server: the strictest thing that this machine's own rules and guard say.
    pub(super) objection: Option<MinimumVerdict>,
    /// For a server: what to tell a person, if it asks one.
    pub(super) note_for_approver: Option<String>,
}

impl Checkpoint {
    /// `None` if the call could not be judged by policies that have changed since, and must be decided again.
    /// `risks` are what its snapshot has found, once it has one.
    pub(super) async fn decide(
        &self,
        call: &AdmittedCall<'_>,
        risks: &Risks,
    ) -> Result<Option<Decision>, Refusal> {
        let policies = self.policies_for(&call.label, Hook::PreToolCall).await;
        let past = match &policies {
            Ok(policies) => self.recall(call, policies).await?,
            Err(_) => None,
        };
        match policies.and_then(|policies| self.judge_call(call, policies, past.as_ref(), risks)) {
            Ok(decision) => Ok(Some(decision)),
            Err(early) if self.core.shared.is_outdated(&early.entry) => Ok(None),
            Err(early) => Err(match &self.core.server {
                None => self.refuse_early(early).await,
                Some(server) => {
                    let (spec, arguments, why) =
                        (call.spec, call.arguments.clone().into(), &early.refusal.reason);
                    let logged = super::remote::refuse_invalid(
                        &**server,
                        call.caller,
                        spec.name(),
                        Some(spec),
                        arguments,
                        why,
                    );
                    Refusal { call: logged.await.call, ..early.refusal }
                }
            }),
        }
    }

    /// What the rules need of the run's earlier calls. Under a server, only the server knows those.
    async fn recall(
        &self,
        call: &AdmittedCall<'_>,
        policies: &Arc<PolicySet>,
    ) -> Result<Option<RunPast>, Refusal> {
        if self.core.server.is_some() || !Memory::is_needed_by(policies) {
            return Ok(None);
        }
        let account = Account::new(&call.label.agent, &call.label.role, call.caller);
        let values = Some(self.known_values(call, policies).await?);
        if policies.prerequisites().next().is_none() {
            return Ok(Some(RunPast { values, ..RunPast::default() }));
        }
        let (policies, now) = (policies.clone(), self.core.clock.now());
        let past =
            self.core.journal.read_async(move |store| Memory { store, now }.recall(&policies, &account));
        Ok(Some(RunPast { values, ..past.await? }))
    }

    fn judge_call(
        &self,
        admitted: &AdmittedCall,
        policies: Arc<PolicySet>,
        past: Option<&RunPast>,
        risks: &Risks,
    ) -> Result<Decision, Box<EarlyRefusal>> {
        let AdmittedCall { label, caller, spec, arguments, arrival, .. } = admitted;
        let judge = &self.core.judge;
        // A call that belongs to no run is logged under its own id.
        let run = label.run_name.as_deref().filter(|name| label.call != name.as_str());
        let run = run.map(|run| sandbox_name(run, label.run_owner.as_deref().map(String::as_str)));
        let machine = judge.machine_in_run(caller, self.core.server.is_some(), run.as_deref());
        if run.is_some() && self.core.journal.home().is_some() && ResolvedEffects::is_needed(spec, arguments)
        {
            machine.begin_run();
        }
        // A caller that runs the tool itself has no sandbox of this machine's, whatever it calls the tool.
        let runs_here = admitted.runner != Runner::Caller && !caller.options.is_elsewhere;
        if runs_here && spec.is_builtin && spec.shell_line.is_some() {
            let run = run.as_deref().map(|run| (run, self.core.journal.home()));
            judge.expect_to_run(&machine, caller, run, risks.no_snapshot.clone());
        }
        let resolved = judge.resolve(&policies, &machine, caller, spec, arguments).map_err(|fault| {
            self.invalid_call(label.clone(), Some(policies.clone()), caller, &fault, Some(arguments))
        })?;
        let (with_answers, answers) = self.with_answers(admitted, &policies);
        let call = ResolvedCall {
            policies: &with_answers,
            machine: &machine,
            caller,
            spec,
            arguments,
            arrival,
            resolved: resolved.as_ref(),
            facts: caller.facts(self.core.clock.now(), past),
        };
        let input =
            RuleInput { facts: call.facts, ..RuleInput::of_call(&caller.role, &spec.name, arguments) };
        let (context, redactor) = judge.shown_context(&policies, &self.core.redactor, caller, input);
        let entry = DecisionEntry { context, ..self.entry_for(admitted, &call, &policies) };
        let mut assessed = judge.call(&call, &redactor).map_err(|why| self.undecided(&entry, &why))?;
        let secrecy = call.secrecy_of_result();
        let mut objection = self.core.server.as_ref().and_then(|_| call.objection(judge, &assessed));
        let note = risks.note_for_approver.as_ref().or(caller.options.note_for_approver.as_ref());
        let note_for_approver = note.map(|note| assessed.redactor.text(note).excerpt(TEXT_BYTES).to_string());
        if let Some(note) = &note_for_approver {
            assessed.judgement.warn_approver(note.clone());
        }
        if let Some(why) = &risks.needs_a_person {
            let reason = assessed.redactor.text(why).to_string();
            assessed.judgement.hold(reason.clone());
            objection = MinimumVerdict::stricter(
                objection,
                Some(MinimumVerdict { action: Action::RequireApproval, reason }),
            );
        }
        let redactor = Redactor::clone(&assessed.redactor);
        let is_risky = risks.needs_a_person.is_some();
        let pending =
            Arc::new(self.pending_decision(admitted, &call, entry, assessed, secrecy, (answers, is_risky)));
        let resolved = resolved.or_else(|| {
            self.core.server.as_ref().map(|_| ResolvedEffects::empty(&caller.workspace, None, machine))
        });
        Ok(Decision {
            pending,
            findings: Findings {
                policies: with_answers,
                redactor,
                secrecy,
                resolved,
                objection,
                note_for_approver,
            },
        })
    }

    fn entry_for(
        &self,
        admitted: &AdmittedCall,
        call: &ResolvedCall,
        policies: &Arc<PolicySet>,
    ) -> DecisionEntry {
        let AdmittedCall { label, caller, spec, arguments, arrival, .. } = admitted;
        let folder = caller.options.folder.as_ref().filter(|folder| **folder != caller.workspace);
        let replay = ReplayDetails {
            spec: spec.logged_spec(arguments, arrival),
            folder: folder
                .map(|folder| self.core.redactor.text(&folder.to_string_lossy()).excerpt(ARGUMENT_BYTES)),
            session: RunKey::of(caller).name(),
        };
        let key_order = if std::ptr::eq(call.key_order(), &**arrival) { arrival } else { &spec.key_order };
        DecisionEntry {
            key_order: key_order.clone(),
            replay: Some(replay),
            prompt: self.shown_prompt(caller, policies),
            ..DecisionEntry::new(label.clone(), Hook::PreToolCall, Some(policies.clone()))
        }
    }

    fn pending_decision(
        &self,
        admitted: &AdmittedCall,
        call: &ResolvedCall,
        mut entry: DecisionEntry,
        assessed: Assessment,
        secrecy: Secrecy,
        (answers, is_risky): (Vec<String>, bool),
    ) -> PendingDecision {
        let AdmittedCall { label, caller, spec, arguments, runner, .. } = admitted;
        let (judge, judgement) = (&self.core.judge, &assessed.judgement);
        // A server may hold any call, and will then need to know what these look up on the disk.
        let may_hold = judgement.may_hold() || self.core.server.is_some();
        let (mut details, access_if_approved, fingerprint) = match may_hold {
            true => (
                call.approval_details(judge, &assessed),
                call.access(judgement, true),
                call.fingerprint(judgement),
            ),
            false => Default::default(),
        };
        self.add_offers(&mut details, label, call, &assessed, is_risky);
        let for_offer = details.offer.as_ref().map(|_| OfferTerms {
            scopes: caller.scopes(label),
            digest_if_allowed: self.digest(Hook::PreToolCall, &spec.name, caller, arguments, &[]),
        });
        let may_need_answers = judgement.fallback() > Action::Allow || spec.tool_kind() == ToolKind::Shell;
        let access_by_rule = call.access_by_rule(judgement);
        entry.arguments = Some(assessed.shown.excerpt(ARGUMENT_BYTES));
        entry.digest = self.digest(Hook::PreToolCall, &spec.name, caller, arguments, &fingerprint);
        if label.is_followed() {
            entry.is_own_task_verb = spec.tool_kind() == ToolKind::OwnTask;
            entry.waits = call.waits();
            entry.is_networked = spec.name == "fetch";
        }
        let kept = match runner {
            Runner::Caller => KeptArguments {
                arguments: entry.arguments.clone().filter(|kept| **kept == *arguments),
                in_entry: None,
                context: entry.context.clone(),
                had_secrets: !assessed.shown.is_same_as(arguments)
                    || entry.context.as_deref() != caller.context.given().map(|facts| &**facts),
                secrecy,
                run: RunValues::name(call.policies, caller),
                is_unattended: caller.options.mode == ApprovalMode::Refuse,
            },
            _ => KeptArguments::default(),
        };
        let is_vouched_for = *runner != Runner::Docket && judge.vouches_for(call, &assessed);
        let terms = CallTerms {
            details,
            access_by_rule,
            access_if_approved,
            private_network: judgement
                .matches()
                .iter()
                .any(|found| found.rule.action == Action::Allow && found.rule.private_network),
            lasting_hosts: if caller.options.is_elsewhere && spec.is_builtin {
                call.lasting_hosts()
            } else {
                Vec::new()
            },
            answers: (may_need_answers || !answers.is_empty()).then(|| (caller.scopes(label), answers)),
            for_offer,
            kept,
            amendments: admitted.amendments.clone(),
            idempotency: admitted.idempotency.clone(),
            delegation: self.delegation(caller, *runner, is_vouched_for),
            is_leased: caller.lease.is_some(),
            written_values: self
                .run_values(call.policies, caller)
                .map(|run| run.of_call(call.policies, caller, spec, arguments))
                .unwrap_or_default(),
        };
        // A grant that is spent must stay spent, so a held call is synced even if it only reads.
        let must_sync = spec.tool_kind() != ToolKind::Reads || may_hold;
        PendingDecision {
            entry,
            shown: if may_hold { assessed.shown.into_owned() } else { Redacted::default() },
            judgement: assessed.judgement,
            durability: if must_sync { Durability::Synced } else { Durability::Unsynced },
            runner: *runner,
            mode: caller.options.mode,
            timeout: caller.options.timeout,
            account: Account::new(&label.agent, &label.role, caller),
            call: terms,
        }
    }

    pub(super) async fn policies_for(
        &self,
        label: &Arc<Label>,
        hook: Hook,
    ) -> Result<Arc<PolicySet>, Box<EarlyRefusal>> {
        let policies = &self.core.shared.policies;
        // A call's commit confirms them, with one look at the files for all that share it.
        let is_confirmed_later = hook == Hook::PreToolCall && self.core.server.is_none();
        if is_confirmed_later { policies.likely().await } else { policies.current_async().await }.map_err(
            |problems| {
                let refusal = Refusal::new(
                    RefusalKind::PolicyInvalid,
                    self.core
                        .redactor
                        .text(&format!("the policies cannot be used, so nothing may run: {problems}")),
                );
                Box::new(EarlyRefusal { entry: DecisionEntry::new(label.clone(), hook, None), refusal })
            },
        )
    }

    pub(super) fn undecided(&self, entry: &DecisionEntry, why: &str) -> Box<EarlyRefusal> {
        Box::new(EarlyRefusal {
            entry: entry.clone(),
            refusal: Refusal::new(RefusalKind::GateDenied, self.core.redactor.text(why)),
        })
    }

    /// Binds a grant to one exact call. Only the order of keys, and white space between them, may differ.
    pub(super) fn digest(
        &self,
        hook: Hook,
        tool: &str,
        caller: &Caller,
        content: &Value,
        fingerprint: &[u8],
    ) -> String {
        let workspace = caller.workspace.as_os_str().as_encoded_bytes();
        let mut bytes = serde_json::to_vec(&(
            hook,
            tool,
            caller.identity(),
            &caller.role,
            crate::base::json::Sorted(content),
            &caller.options.idempotency_key,
            fingerprint,
        ))
        .unwrap_or_default();
        bytes.extend(workspace);
        bytes.extend(
            caller
                .options
                .folder
                .iter()
                .flat_map(|folder| [&[0], folder.as_os_str().as_encoded_bytes()])
                .flatten(),
        );
        if let Some(run) = RunKey::of(caller).given_name() {
            bytes.extend(b"\0run\0".iter().chain(run.as_bytes()));
        }
        if let Some(facts) = caller.context.given() {
            bytes.extend(b"\0context\0");
            bytes.extend(serde_json::to_vec(&crate::base::json::Sorted(facts)).unwrap_or_default());
        }
        self.core.journal.keys.digest(&bytes)
    }
}

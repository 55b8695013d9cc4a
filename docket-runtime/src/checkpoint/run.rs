//! Step 5: spends a permit on one run of its tool.

use std::sync::Arc;

use futures_util::FutureExt;

use super::permit::{Permit, Receipt};
use super::{Caller, Checkpoint, Clearance, WorkspaceChanges};
use crate::base::telemetry::Span;
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::{
    Context, FurtherCall, RunningCall, Status, Tool, ToolOutput, ToolSpec, sandbox_name,
};
use crate::rules::policy::PolicySet;
use crate::rules::shell::SandboxAccess;

impl Checkpoint {
    pub(super) async fn run(&self, tool: &Tool, caller: &Caller, permit: Permit) -> (Receipt, ToolOutput) {
        let (mut receipt, snapshot) = permit.spend();
        let Clearance { call, run_name, .. } = &receipt.clearance;
        // A call that belongs to no run is logged under its own id.
        let run = run_name.as_deref().filter(|name| call.as_str() != *name);
        let context =
            receipt.findings.resolved.take().filter(|_| tool.as_ref().is_builtin).map(|resolved| Context {
                run: run.map(|run| sandbox_name(run, receipt.label.run_owner.as_deref().map(String::as_str))),
                too_large: snapshot.read_only(),
                private_network: receipt.clearance.private_network,
                ..self.context(
                    caller,
                    receipt.clearance.add_hosts_to(&receipt.findings.policies, &caller.role),
                    resolved,
                    receipt.clearance.access.clone(),
                )
            });
        let early_masks = context.as_ref().map(|context| context.early_masks.clone());
        let reached = context.as_ref().map(|context| context.reached.clone()).unwrap_or_default();
        let span = Span::start("execute_tool", &receipt.label.tool);
        span.set([
            ("gen_ai.tool.name", receipt.label.tool.as_str().into()),
            ("docket.call", receipt.clearance.call.as_str().into()),
        ]);
        let call = RunningCall {
            id: receipt.clearance.call.clone(),
            agent: caller.agent.clone(),
            role: caller.role.clone(),
            run: caller.run.clone(),
            workspace: caller.workspace.clone(),
            context: caller.context.given().cloned().unwrap_or_default(),
        };
        let output = span
            .around(tool.run(&receipt.arguments, call, context, self.core.config.limits.tool_timeout))
            .await;
        span.end((output.status != Status::Ok).then(|| serde_json::json!(output.status)));
        if let Some(early_masks) = early_masks {
            receipt.early_masks = early_masks.lock().values().cloned().collect();
        }
        let hosts = std::mem::take(&mut *reached.lock());
        let changes = WorkspaceChanges::with_hosts(snapshot.finish().await, hosts);
        receipt.workspace_changes = changes.map(|changes| changes.masked(&receipt.findings.redactor));
        (receipt, output)
    }

    /// Lays out the sandbox that the caller's commands get, with this further access. Nothing is judged or
    /// recorded. Call it where it may block.
    #[cfg(feature = "builtin")]
    pub fn confinement(
        &self,
        caller: &Caller,
        access: SandboxAccess,
    ) -> crate::base::error::Result<crate::exec::sandbox::Confinement> {
        let resolved = ResolvedEffects::empty(
            &caller.workspace,
            caller.options.folder.as_deref(),
            self.core.judge.machine(caller, false),
        );
        let context = self.context(caller, self.policies()?, resolved, access);
        crate::exec::sandbox::Confinement::new(context)
            .map_err(crate::base::error::Error::io("prepare a sandbox in", &caller.workspace))
    }

    fn context(
        &self,
        caller: &Caller,
        policies: Arc<PolicySet>,
        resolved: ResolvedEffects,
        mut access: SandboxAccess,
    ) -> Context {
        if let Some(ceiling) = &caller.options.ceiling {
            ceiling.limit(&mut access);
        }
        let (core, checkpoint, further_caller) = (&self.core, self.clone(), caller.for_further_call());
        let gate = move |spec: ToolSpec, arguments| {
            let (checkpoint, caller) = (checkpoint.clone(), further_caller.clone());
            async move { checkpoint.gate_further_call(caller, spec, arguments).await }.boxed()
        };
        let hosted = caller.options.hosted.as_ref();
        Context {
            role: caller.role.clone(),
            home: core.journal.home().cloned(),
            run: None,
            host_rules: hosted.and_then(|hosted| Some(hosted.rules.as_ref()?.policies.clone())),
            is_hosted: hosted.is_some(),
            keeps_folder: hosted.is_some_and(|hosted| hosted.keeps_folder),
            ceiling: caller.options.ceiling.clone(),
            spares_branches: caller.spares_branches,
            guarded: core.judge.guard.guarded(&resolved.workspace),
            limits: core.config.limits,
            sandbox: core.config.sandbox.clone(),
            redactor: core.redactor.clone(),
            gate: Arc::new(gate),
            private_network: false,
            early_masks: Arc::default(),
            reached: Arc::default(),
            too_large: Vec::new(),
            policies,
            resolved,
            access,
        }
    }

    async fn gate_further_call(
        self,
        caller: Caller,
        spec: ToolSpec,
        arguments: serde_json::Value,
    ) -> Result<FurtherCall, String> {
        let clearance = self.gate(&caller, &spec, arguments).await.map_err(|refusal| refusal.to_string())?;
        let report = move |result| {
            async move { self.report(&clearance.call, result).await.map(drop).map_err(|error| error.to_string()) }.boxed()
        };
        Ok(FurtherCall { private_network: clearance.private_network, report: Box::new(report) })
    }
}

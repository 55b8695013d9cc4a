//! Step 3: waits for a person where the commit calls for one, and judges again afterwards.

use std::sync::Arc;

use futures_util::future::OptionFuture;

use super::case::{Case, Unfit};
use super::commit::{Commit, Committed, Waited};
use super::{Permit, Refusal};
use crate::approval::Request;
use crate::audit::Abandon;
use crate::policy::Action;
use crate::runtime::Runtime;
use crate::store::Durability;
use crate::telemetry::Span;

tokio::task_local! {
    /// Each call of the task holds a clone while it waits for a person, so that a turn can leave that time out.
    pub(crate) static WAITERS: Arc<()>;
}

impl Runtime {
    /// `decide` runs before each commit, so a policy that changed during the wait still counts.
    pub(super) async fn clear<T>(
        &self,
        decide: impl Fn() -> Result<(Case, T), Box<Unfit>>,
    ) -> Result<(Permit, T), Refusal> {
        let span = Span::start("decide", "");
        let cleared = span.around(self.commit_or_wait(decide, &span)).await;
        span.end(cleared.as_ref().err().map(|refusal| refusal.kind.to_string().into()));
        cleared
    }

    async fn commit_or_wait<T>(
        &self,
        decide: impl Fn() -> Result<(Case, T), Box<Unfit>>,
        span: &Span,
    ) -> Result<(Permit, T), Refusal> {
        let core = &self.core;
        let mut waited: Option<Waited> = None;
        let mut withdrawal: Option<Abandon> = None;
        let mut deadline = None;
        loop {
            let (case, decided) = match decide() {
                Ok(decided) => decided,
                Err(unfit) if core.shared.is_outdated(&unfit.record) => continue,
                Err(unfit) => return Err(self.refuse(unfit).await),
            };
            let (durability, label) = (case.durability, &case.record.label);
            span.set([
                ("docket.call", label.call.as_str().into()),
                ("gen_ai.tool.name", label.tool.as_str().into()),
                ("docket.hook", case.record.hook.to_string().into()),
            ]);
            let commit = Commit { shared: core.shared.clone(), case: Arc::new(case), waited: waited.clone() };
            let committed =
                core.journal.write(durability, move |transaction| commit.run(transaction)).await?;
            let Some(committed) = committed else { continue };
            withdrawal.take().into_iter().for_each(Abandon::disarm);
            match committed {
                Committed::Cleared(permit) => return Ok((permit, decided)),
                Committed::Refused(refusal, newly_parked) => {
                    if let Some(request) = newly_parked {
                        self.announce(&request).await;
                    }
                    return Err(refusal);
                }
                Committed::Waiting { request, seen, wait_until, lease_end, on_drop } => {
                    withdrawal = on_drop;
                    let is_new = waited.is_none_or(|waited| waited.token != request.token);
                    if is_new {
                        deadline = Some(Box::pin(core.clock.sleep_until(wait_until)));
                    }
                    let _waiter = WAITERS.try_with(Arc::clone);
                    let waiting = Span::start("wait_for_approval", "");
                    waiting.set([("docket.approval", request.token.as_str().into())]);
                    let answered = is_new && self.announce(&request).await;
                    let out_of_time = !answered
                        && tokio::select! {
                            changed = core.watch.changed(&request.token, seen) => changed.map(|()| false)?,
                            Some(()) = OptionFuture::from(deadline.as_mut()) => true,
                            Some(()) = OptionFuture::from(lease_end.map(|end| core.clock.sleep_until(end))) => false,
                        };
                    waiting.end(out_of_time.then(|| "timeout".into()));
                    waited = Some(Waited { token: request.token, out_of_time });
                }
            }
        }
    }

    /// True if a scripted approver has answered at once.
    async fn announce(&self, request: &Request) -> bool {
        (self.core.on_request)(request);
        match self.core.approver.as_ref().and_then(|approver| approver(request)) {
            Some(answer) => matches!(self.approvals().answer(&request.token, answer).await, Ok(Ok(_))),
            None => false,
        }
    }

    /// Records a refusal. If even that fails, the failure is the more useful thing to tell.
    pub(super) async fn refuse(&self, unfit: Box<Unfit>) -> Refusal {
        let shared = self.core.shared.clone();
        let recorded = self.core.journal.write(Durability::Unsynced, move |transaction| {
            shared.note_policies(transaction, &unfit.record)?;
            unfit.record.refused(transaction, Action::Block, unfit.refusal)
        });
        recorded.await.unwrap_or_else(Refusal::from)
    }
}

//! Step 3: waits for a person's answer to a request that the commit has opened. Silence denies.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use jiff::Timestamp;

use super::{Checkpoint, Refusal};
use crate::approval::Request;
use crate::audit::Abandon;
use crate::base::ids::RequestToken;
use crate::base::telemetry::Span;

tokio::task_local! {
    /// Each call of the task holds a clone while it waits for a person, so that a turn can leave that time out.
    pub(crate) static WAITERS: Arc<()>;
}

/// An open request, which the caller is to wait on.
pub(super) struct Held {
    pub(super) request: Box<Request>,
    /// The log's last entry when the request was read. Any later change of the request ends the wait.
    pub(super) seen: u64,
    pub(super) wait_until: Timestamp,
    /// When to look again whether the caller's lease is held.
    pub(super) lease_end: Option<Timestamp>,
    /// Withdraws the request if the caller gives up.
    pub(super) withdrawal: Option<Abandon>,
}

/// What a caller remembers from one wait to the next.
#[derive(Default)]
pub(super) struct Wait {
    pub(super) last: Option<Waited>,
    withdrawal: Option<Abandon>,
    deadline: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

/// The request that the caller has been waiting on.
#[derive(Clone)]
pub(super) struct Waited {
    pub(super) token: RequestToken,
    pub(super) out_of_time: bool,
}

impl Wait {
    /// A later commit has taken the request over, so giving up need no longer withdraw it.
    pub(super) fn end(&mut self) {
        if let Some(withdrawal) = self.withdrawal.take() {
            withdrawal.disarm();
        }
    }
}

impl Checkpoint {
    /// Returns once the request has changed, or the time is up. The next commit reads the answer.
    pub(super) async fn wait_for_answer(&self, held: Held, wait: &mut Wait) -> Result<(), Refusal> {
        let (Held { request, seen, wait_until, lease_end, withdrawal }, core) = (held, &self.core);
        let is_new = wait.last.as_ref().is_none_or(|waited| waited.token != request.token);
        wait.withdrawal = withdrawal;
        if is_new {
            wait.deadline = Some(Box::pin(core.clock.sleep_until(wait_until)));
        }
        let _waiter = WAITERS.try_with(Arc::clone);
        let span = Span::start("wait_for_approval", "");
        span.set([("docket.approval", request.token.as_str().into())]);
        let is_answered = is_new && self.announce(&request).await;
        let out_of_time = !is_answered
            && tokio::select! {
                changed = core.watch.changed(&request.token, seen) => changed.map(|()| false)?,
                Some(()) = OptionFuture::from(wait.deadline.as_mut()) => true,
                Some(()) = OptionFuture::from(lease_end.map(|end| core.clock.sleep_until(end))) => false,
            };
        span.end(out_of_time.then(|| "timeout".into()));
        wait.last = Some(Waited { token: request.token, out_of_time });
        Ok(())
    }

    /// Tells the app of a new request. True if a test's scripted approver has answered it at once.
    pub(super) async fn announce(&self, request: &Request) -> bool {
        (self.core.on_request)(request);
        match self.core.approver.as_ref().and_then(|approver| approver(request)) {
            Some(answer) => matches!(self.approvals().answer(&request.token, answer).await, Ok(Ok(_))),
            None => false,
        }
    }
}

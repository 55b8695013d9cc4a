//! Passes a command's output on as it comes, masked.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::bash::{Output, Terminal};
use super::output::Bounded;
use crate::exec::tool::Context;
use crate::rules::policy::SHELL_TOOL;
use crate::rules::redact::{count_masks, mask_bytes, ready_to_mask};

/// How long a process that has escaped its group may keep the pipes open.
const LINGER: Duration = Duration::from_millis(300);

pub(super) struct Relay<'a> {
    pub(super) context: &'a Context,
    pub(super) output: Output,
    pub(super) live: Option<&'a Terminal>,
    pub(super) has_ended: tokio::sync::watch::Receiver<bool>,
}

impl Relay<'_> {
    /// Returns how many masks it put in.
    pub(super) async fn copy(mut self, pipe: Option<impl AsyncRead + Unpin>, kept: &mut Bounded) -> usize {
        let Some(mut pipe) = pipe else { return 0 };
        let (mut waiting, mut chunk, mut masks) = (Vec::new(), vec![0; 64 << 10], 0);
        // After the command's end, only what the pipe already holds is read.
        let mut reads_left = 32;
        while reads_left > 0 {
            let gone = async {
                let _ = self.has_ended.wait_for(|ended| *ended).await;
                tokio::time::sleep(LINGER).await;
            };
            let length =
                tokio::select! { biased; read = pipe.read(&mut chunk) => read.unwrap_or(0), () = gone => 0 };
            reads_left -= usize::from(*self.has_ended.borrow());
            waiting.extend(&chunk[..length]);
            let ready: Vec<_> = waiting.drain(..ready_to_mask(&waiting)).collect();
            if !self.pass_on(&ready, kept, &mut masks) || length == 0 {
                break;
            }
        }
        self.pass_on(&waiting, kept, &mut masks);
        masks
    }

    /// False once nobody reads.
    fn pass_on(&self, bytes: &[u8], kept: &mut Bounded, masks: &mut usize) -> bool {
        if bytes.is_empty() {
            return true;
        }
        let masked = mask_bytes(bytes, |text| {
            let masked = self.context.masked(SHELL_TOOL, text);
            if masked != text {
                *masks += count_masks(&masked).saturating_sub(count_masks(text)).max(1);
            }
            masked
        });
        kept.push(&masked);
        self.live.is_none_or(|show| show(self.output, &masked))
    }
}

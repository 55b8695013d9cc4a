//! What an approver is shown besides the call: its parts, its diff and its access.

use super::{Assessment, Judge, ResolvedCall};
use crate::approval::ApprovalDetails;

impl ResolvedCall<'_> {
    pub(in crate::checkpoint) fn approval_details(
        &self,
        judge: &Judge,
        assessed: &Assessment,
    ) -> ApprovalDetails {
        let Assessment { judgement, redactor, .. } = assessed;
        let access = self.access(judgement, true);
        let change = self.file_change();
        ApprovalDetails {
            parts: self.resolved.map(|resolved| self.parts(resolved, judge, assessed)).unwrap_or_default(),
            diff: change.as_ref().and_then(|change| change.diff(assessed)),
            replaces: change.as_ref().and_then(|change| change.replacement(redactor)),
            access: match judge.sandbox_on(self.machine) == crate::exec::disk::SandboxState::On {
                _ if !self.spec.is_builtin || self.spec.shell_line.is_none() => None,
                true => (!access.is_empty()).then(|| redactor.text(&access.to_string())),
                false => {
                    Some(redactor.text("everything that your user can reach, since there is no sandbox"))
                }
            },
            ..ApprovalDetails::default()
        }
    }
}

//! What a tool's own code is told about the call that runs it.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use crate::base::ids::CallId;

/// A call that has passed the checkpoint. Unlike the arguments, none of this comes from the model.
#[derive(Clone)]
#[non_exhaustive]
pub struct RunningCall {
    /// The call's id in the log.
    pub id: CallId,
    /// Who makes it.
    pub agent: String,
    /// In which role.
    pub role: String,
    /// The run that its caller named.
    pub run: Option<String>,
    /// The caller's working folder.
    pub workspace: PathBuf,
    /// The caller's context, unmasked. It is `null` if the app gave none.
    pub context: Arc<Value>,
}

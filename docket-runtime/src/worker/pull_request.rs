//! Ends a task in a pull request, through GitHub's `gh` and its user's sign-in.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::attempt::Attempt;
use super::git::{Repository, TargetBranch};
use super::report::{AttemptEnd, outage};
use super::text::{quoted, start_of};

const TIME_LIMIT: Duration = Duration::from_secs(120);
const NEEDS_SIGN_IN: i32 = 4;
/// GitHub takes titles of 256 characters and bodies of 65,536.
const LONGEST_TITLE: usize = 250;
const LONGEST_QUOTE: usize = 50_000;

fn address_in(text: &str) -> Option<String> {
    let is_address = |word: &&str| word.starts_with("https://") || word.starts_with("http://");
    text.split_whitespace().rfind(is_address).map(str::to_owned)
}

impl Attempt {
    /// Returns the pull request's address. Done again, it finds the one that it opened.
    pub(super) async fn open_pull_request(
        &self,
        repository: &Repository,
        target: &TargetBranch,
        commit: &str,
    ) -> Result<String, AttemptEnd> {
        let head = repository.push_for_pull_request(target, self.task.id, commit).await.map_err(outage)?;
        let mut which = vec!["--head", &head, "--base", &target.name];
        // Without this, gh would prefer a remote named upstream. It knows no repository on a disk.
        let address = self.workflow.remote.as_ref().and_then(|name| self.worker.checkout.remotes.get(name));
        if let Some(address) = address.filter(|address| !address.starts_with('/')) {
            which.extend(["--repo", address]);
        }
        let list =
            [&["pr", "list", "--state", "open", "--json", "url,isCrossRepository"], &which[..]].concat();
        let listed = self.gh(repository, &list, "").await?.unwrap_or_default();
        let listed: Vec<Value> = serde_json::from_str(&listed).unwrap_or_default();
        // Anyone's fork may have a branch of the same name.
        let own = listed.iter().find(|open| open["isCrossRepository"] != true);
        if let Some(address) = own.and_then(|open| open["url"].as_str()) {
            return Ok(address.to_owned());
        }
        let (title, task) = (self.subject(), quoted(&self.task.body));
        let body = format!("{}\n\n{}\n", start_of(&task, LONGEST_QUOTE), self.trailers());
        let create = ["pr", "create", "--title", start_of(&title, LONGEST_TITLE), "--body-file", "-"];
        let said = match self.gh(repository, &[&create, &which[..]].concat(), body.trim_start()).await? {
            Err(said) if !said.contains("already exists") => {
                return Err(AttemptEnd::Outage(format!("gh cannot open the pull request: {said}")));
            }
            Ok(said) | Err(said) => said,
        };
        address_in(&said).ok_or_else(|| AttemptEnd::Outage(format!("gh named no pull request: {said}")))
    }

    /// The inner result holds what it printed, or its complaint.
    async fn gh(
        &self,
        repository: &Repository,
        arguments: &[&str],
        input: &str,
    ) -> Result<Result<String, String>, AttemptEnd> {
        let mut command = tokio::process::Command::new("gh");
        command
            .args(arguments)
            .current_dir(&repository.top)
            .env("GH_PROMPT_DISABLED", "1")
            .env("NO_COLOR", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).kill_on_drop(true).spawn().map_err(|error| {
            AttemptEnd::Misconfigured(format!(
                "cannot start gh, which opens pull requests: {error}; install it, and run `gh auth login`"
            ))
        })?;
        let stdin = child.stdin.take();
        let feed = async {
            let Some(mut stdin) = stdin else { return };
            let _ = stdin.write_all(input.as_bytes()).await;
        };
        let ran = tokio::time::timeout(TIME_LIMIT, async { tokio::join!(feed, child.wait_with_output()).1 });
        let Ok(Ok(output)) = ran.await else { return Err(AttemptEnd::Outage("gh gave no answer".into())) };
        let text = |bytes: &[u8]| self.redactor.text(String::from_utf8_lossy(bytes).trim()).to_string();
        if output.status.success() {
            return Ok(Ok(text(&output.stdout)));
        }
        let said = text(&output.stderr);
        if output.status.code() == Some(NEEDS_SIGN_IN) || said.contains("gh auth login") {
            return Err(AttemptEnd::Misconfigured(format!(
                "gh is signed out; run `gh auth login`. It said: {said}"
            )));
        }
        Ok(Err(said))
    }
}

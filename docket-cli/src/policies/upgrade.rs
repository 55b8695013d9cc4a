//! `docket policies upgrade`.

use docket_runtime::{Home, Upgrade, UpgradeStatus};

use crate::failure::{Exit, Failure};
use crate::output::{BAD, FAINT, GOOD, HELD, Output, Paint, plain};

pub fn run(home: &Home, output: &mut Output) -> Result<Exit, Failure> {
    let files = home.upgrade_policies()?;
    for file in &files {
        match describe(file) {
            Some(text) => output.result(file, || text),
            None => output.data(file),
        }
    }
    if !files.iter().any(|file| matches!(file.standing, UpgradeStatus::Outdated | UpgradeStatus::New)) {
        output.text("No file was changed: every unedited policy is up to date.");
    }
    Ok(Exit::Done)
}

fn describe(file: &Upgrade) -> Option<String> {
    let (path, name) = (plain(file.path.display()), file.name);
    Some(match file.standing {
        UpgradeStatus::Outdated => format!("{:8} {path}", Paint(GOOD, "updated")),
        UpgradeStatus::New => format!("{:8} {path}, which only restricts", Paint(GOOD, "added")),
        UpgradeStatus::Offered => {
            format!("{:8} {name} allows more; `docket policies add {name}` adds it", Paint(HELD, "new"))
        }
        UpgradeStatus::LeftOut => {
            format!("{:8} {name}; `docket policies add {name}` adds it", Paint(FAINT, "left out"))
        }
        UpgradeStatus::Edited => {
            let painted = |line: &str| match line.chars().next() {
                Some('+') => format!("\n  {}", Paint(GOOD, line)),
                Some('-') => format!("\n  {}", Paint(BAD, line)),
                _ => format!("\n  {}", plain(line)),
            };
            let diff: String = file.diff.iter().flat_map(|diff| diff.lines()).map(painted).collect();
            format!(
                "{:8} {path} is kept. To take the shipped one, delete it and run `docket policies add {name}`{diff}",
                Paint(HELD, "edited")
            )
        }
        _ => return None,
    })
}

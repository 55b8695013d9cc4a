//! `docket policies upgrade`.

use docket_runtime::{Home, Standing, Upgrade};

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
    if !files.iter().any(|file| matches!(file.standing, Standing::Outdated | Standing::New)) {
        output.text("No file was changed: every unedited policy is up to date.");
    }
    Ok(Exit::Done)
}

fn describe(file: &Upgrade) -> Option<String> {
    let (path, name) = (plain(file.path.display()), file.name);
    Some(match file.standing {
        Standing::Outdated => format!("{:8} {path}", Paint(GOOD, "updated")),
        Standing::New => format!("{:8} {path}, which only restricts", Paint(GOOD, "added")),
        Standing::Offered => {
            format!("{:8} {name} allows more; `docket policies add {name}` adds it", Paint(HELD, "new"))
        }
        Standing::LeftOut => {
            format!("{:8} {name}; `docket policies add {name}` adds it", Paint(FAINT, "left out"))
        }
        Standing::Edited => {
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

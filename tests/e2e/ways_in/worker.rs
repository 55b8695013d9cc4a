//! An agent under `docket work`, which makes its calls through the worker's endpoint.

use std::process::Command;

use serde_json::{Value, json};

use super::cli::run;
use super::http::request;
use super::site::Site;
use super::table::Row;

pub fn local(site: &Site, rows: &[Row]) -> Vec<String> {
    add_task(site, rows);
    work(site, site.docket())
}

pub fn remote(site: &Site, rows: &[Row]) -> Vec<String> {
    add_task(site, rows);
    let server = site.distant_server();
    work(site, site.docket_for(&server))
}

fn add_task(site: &Site, rows: &[Row]) {
    let plan: Value = rows.iter().map(|row| json!({"request": request(row), "result": row.result})).collect();
    site.scratch.write("ws/plan.json", plan.to_string());
    let repository =
        "git init -q -b main && git add . && git -c user.name=t -c user.email=t@example.com commit -qm start
        git clone -q --bare . ../shared.git && git remote add origin ../shared.git";
    run(site.command("sh").args(["-ec", repository])).exits(0);
    let stages = json!([{"name": "todo", "role": "implementer"}, {"name": "done"}]);
    let workflow = json!({"stages": stages, "remote": "origin", "branch": "main"});
    site.scratch.write("home/workflows/default.json", workflow.to_string());
    site.scratch.run(&["task", "add", "Make the calls"]).exits(0);
}

fn work(site: &Site, mut docket: Command) -> Vec<String> {
    docket.args(["work", "--json", "--until-empty", "--family", "scripted", "--role", "implementer"]);
    docket.arg("--worktrees").arg(site.scratch.path("worktrees"));
    let worked = run(docket.args(["--", "python3", "-c", include_str!("agent.py")])).exits(0);
    assert_eq!(worked.json()["outcome"], "advanced", "{worked:#?}");
    let show = ["show", "docket/task-1:replies.json"];
    serde_json::from_str(&run(site.command("git").args(show)).exits(0).stdout).unwrap()
}

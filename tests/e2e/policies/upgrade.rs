//! `docket policies upgrade`, and what `docket doctor` says of it.

use docket_runtime::ShippedPolicy;
use docket_tests::Scratch;

const OLD_PAYMENTS: &str = include_str!("../../cases/payments_0.2.0.json");

fn payments() -> &'static str {
    ShippedPolicy::all().find(|policy| policy.name == "payments").unwrap().text
}

/// A home as 0.2.0 left it, with no record of what it was given, and without `payments.json`.
fn old_home() -> Scratch {
    let scratch = Scratch::initialised();
    for name in ["policies.shipped", "policies.seen", "policies/payments.json"] {
        std::fs::remove_file(scratch.home.path().join(name)).unwrap();
    }
    // This version would otherwise have these to offer.
    scratch.run(&["policies", "add", "coding-contained", "coding-packages"]).exits(0);
    std::fs::remove_file(scratch.home.path().join("policies.shipped")).unwrap();
    scratch
}

fn is_due(scratch: &Scratch) -> bool {
    scratch.run(&["doctor"]).stdout.contains("docket policies upgrade")
}

#[test]
fn an_unedited_starter_is_replaced_however_and_wherever_it_was_saved() {
    for (name, text) in [
        ("payments.json", OLD_PAYMENTS.to_owned()),
        ("payments.json", format!("\u{feff}{}\r\n", OLD_PAYMENTS.replace('\n', "\r\n"))),
        ("starters/money.json", OLD_PAYMENTS.replace("\n  ", "\n\t")),
    ] {
        let (scratch, name) = (old_home(), format!("home/policies/{name}"));
        scratch.write(&name, text);
        assert!(is_due(&scratch));
        scratch.run(&["policies", "upgrade"]).exits(0).says("updated");
        assert_eq!(scratch.read(&name), payments());
        assert!(!is_due(&scratch));
        scratch.run(&["policies", "validate"]).exits(0);
    }
}

#[test]
fn a_link_into_dotfiles_stays_a_link() {
    let scratch = old_home();
    let link = scratch.path("home/policies/payments.json");
    std::os::unix::fs::symlink(scratch.write("dotfiles/payments.json", OLD_PAYMENTS), &link).unwrap();
    scratch.run(&["policies", "upgrade"]).exits(0);
    assert!(link.is_symlink());
    assert_eq!(scratch.read("dotfiles/payments.json"), payments());
}

#[test]
fn an_edited_starter_is_kept_and_its_difference_is_shown() {
    let (scratch, edited) = (old_home(), OLD_PAYMENTS.replace("\"gt\": 500", "\"gt\": 90"));
    scratch.write("home/policies/payments.json", &edited);
    assert!(is_due(&scratch));
    scratch.run(&["policies", "upgrade"]).exits(0).says("\"gt\": 90").says("\"lt\": 0");
    assert_eq!(scratch.read("home/policies/payments.json"), edited);
    assert!(!is_due(&scratch));
}

#[test]
fn a_deleted_starter_stays_deleted() {
    let scratch = old_home();
    assert!(!is_due(&scratch));
    let found = scratch.run(&["policies", "upgrade", "--json"]).exits(0).lines();
    assert_eq!(found.iter().find(|file| file["name"] == "payments").unwrap()["standing"], "left_out");
    assert!(!scratch.path("home/policies/payments.json").exists());
}

#[test]
fn doctor_says_why_the_sandbox_has_no_namespaces() {
    let scratch = Scratch::initialised();
    scratch.write("home/config.toml", "[sandbox]\nnamespaces = false\n");
    scratch.run(&["doctor"]).says(if cfg!(target_os = "linux") {
        "remove `namespaces = false`"
    } else {
        "needs Linux"
    });
}

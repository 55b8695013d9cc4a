//! The web pages in Chromium. The tests themselves are in `tests/node/pages`.

use std::sync::{Mutex, PoisonError};

use docket_tests::{Scratch, is_installed, new_database, postgres};

fn in_chromium(scratch: &Scratch, name: &str) {
    // Several browsers at once would starve the other tests on a small machine.
    static TURN: Mutex<()> = Mutex::new(());
    if is_installed("chromium") {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        super::node_test_in(scratch, &format!("pages/{name}.test.js"));
    }
}

#[test]
fn what_runs_is_what_a_card_shows() {
    in_chromium(&Scratch::default(), "requests");
}

#[test]
fn a_tab_acts_as_the_person_that_it_names() {
    in_chromium(&Scratch::default(), "session");
}

#[test]
fn all_that_needs_a_person_is_in_one_steady_list() {
    in_chromium(&Scratch::default(), "needs");
}

#[test]
fn runs_tasks_the_fleet_and_the_log_can_be_read_and_steered() {
    in_chromium(&Scratch::default(), "screens");
}

#[test]
fn no_press_is_lost_while_workers_change_the_board() {
    in_chromium(&Scratch::default(), "workers");
}

#[test]
fn no_press_is_lost_on_postgresql() {
    if let Some(server) = postgres() {
        in_chromium(&Scratch::on_database(&new_database(&server)), "workers");
    }
}

#[test]
fn the_pages_recover_behind_a_proxy_that_fails() {
    in_chromium(&Scratch::default(), "outages");
}

#[test]
fn every_screen_passes_an_accessibility_check() {
    in_chromium(&Scratch::default(), "accessibility");
}

#[test]
fn the_assistants_visitor_gets_from_a_question_to_an_approved_ticket() {
    in_chromium(&Scratch::default(), "assistant");
}

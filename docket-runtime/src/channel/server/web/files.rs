//! The files of the web pages, built into the program.

macro_rules! with_texts {
    ($($name:literal,)*) => { &[$(($name, include_str!($name))),*] };
}

/// Each file's name and text. Styles apply in this order.
pub(super) const FILES: &[(&str, &str)] = with_texts![
    "styles/base.css",
    "styles/frame.css",
    "styles/parts.css",
    "styles/needs.css",
    "core/address.js",
    "core/connection.js",
    "core/data.js",
    "core/http.js",
    "core/json.js",
    "core/session.js",
    "core/steady.js",
    "core/view.js",
    "frame.js",
    "main.js",
    "parts/action.js",
    "parts/announce.js",
    "parts/code.js",
    "parts/dialog.js",
    "parts/filters.js",
    "parts/format.js",
    "parts/icons.js",
    "parts/layout.js",
    "parts/list.js",
    "screens/answers.js",
    "screens/fleet.js",
    "screens/log.js",
    "screens/needs/call.js",
    "screens/needs/card.js",
    "screens/needs/changes.js",
    "screens/needs/groups.js",
    "screens/needs/items.js",
    "screens/needs/keys.js",
    "screens/needs/outcome.js",
    "screens/needs/remedies.js",
    "screens/needs/requests.js",
    "screens/needs/screen.js",
    "screens/needs/summary.js",
    "screens/runs.js",
    "screens/tasks.js",
];

//! What every client of a configured web address does alike.

use reqwest::{ClientBuilder, Url};

/// `None` unless it is an http or https URL.
pub(crate) fn address(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Keeps secrets to that one address: no redirect is followed, and only TLS goes through a proxy.
pub(crate) fn confine(builder: ClientBuilder, url: &Url) -> ClientBuilder {
    let builder = builder.redirect(reqwest::redirect::Policy::none());
    // Loading the system's certificates is slow.
    if url.scheme() == "http" { builder.no_proxy().tls_built_in_root_certs(false) } else { builder }
}

//! The server's half of Cloudflare Turnstile: asks `siteverify` whether a widget's token is good.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};

use super::{Guard, TurnedAway};
use crate::base::error::{Error, Result};
use crate::base::web;

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TOKEN: usize = 2048;
/// The errors that are the visitor's. Any other is a fault of the setup or of the service.
const BAD_TOKEN: [&str; 3] = ["missing-input-response", "invalid-input-response", "timeout-or-duplicate"];

/// A bot check that speaks Cloudflare Turnstile's protocol.
pub struct Turnstile {
    http: reqwest::Client,
    siteverify: Url,
    secret: String,
}

impl Turnstile {
    /// Where Cloudflare serves `siteverify`, and the widget's `api.js`.
    pub const CLOUDFLARE: &str = "https://challenges.cloudflare.com/turnstile/v0";

    /// `base` is [`Self::CLOUDFLARE`], or a stand-in's address. `secret` is the widget's secret key.
    pub fn new(base: &str, secret: &str) -> Result<Self> {
        let wrong = |what: &str| Error::Setup(format!("the bot check's {what}"));
        let siteverify = web::address(&format!("{}/siteverify", base.trim().trim_end_matches('/')))
            .ok_or_else(|| wrong("address is not an http or https URL"))?;
        if secret.trim().is_empty() {
            return Err(wrong("secret key is empty"));
        }
        let http = web::confine(reqwest::Client::builder(), &siteverify).timeout(TIMEOUT).build();
        Ok(Self {
            http: http.map_err(|_| wrong("client cannot be made"))?,
            siteverify,
            secret: secret.trim().into(),
        })
    }

    pub(super) async fn verify(
        &self,
        token: Option<&str>,
        address: IpAddr,
        page: &Url,
    ) -> Result<(), TurnedAway> {
        let refusal = || {
            TurnedAway::by(Guard::BotCheck, "We could not confirm that you are a person. Please try again.")
        };
        let token = token.filter(|token| (1..=LONGEST_TOKEN).contains(&token.len())).ok_or_else(refusal)?;
        // A token works once, so a request that fails is not sent again.
        let request = json!({"secret": self.secret, "response": token, "remoteip": address});
        let answered = async {
            let response = self.http.post(self.siteverify.clone()).json(&request).send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.json::<Value>().await?))
        };
        let (status, answer) = answered
            .await
            .map_err(|error| TurnedAway::unavailable(format!("the bot check gave no answer: {error}")))?;
        if !(status.is_success() && answer["success"] == true) {
            let codes = &answer["error-codes"];
            return Err(if BAD_TOKEN.iter().any(|code| codes[0] == *code) {
                refusal()
            } else {
                TurnedAway::unavailable(format!("the bot check answered {status}, with the errors {codes}"))
            });
        }
        // Cloudflare's keys for testing pass everyone and name no real host, so they count only on this machine.
        let is_local_trial = answer["metadata"]["result_with_testing_key"] == true
            && matches!(page.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if is_local_trial || answer["hostname"].as_str() == page.host_str() {
            return Ok(());
        }
        Err(refusal()
            .because(format!("the bot check's token was made on {}, not on {page}", answer["hostname"])))
    }
}

//! One request to a model's API, tried again as both providers document.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Response, Url};
use serde_json::Value;

use crate::{Error, Result};

const RETRIES: u32 = 2;
const TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LARGEST_REPLY: usize = 16 << 20;

pub(super) struct Endpoint {
    http: reqwest::Client,
    url: Url,
    key: String,
}

impl Endpoint {
    /// `headers` may hold `key`, which no error then shows.
    pub(super) fn new(base: &str, path: &str, key: &str, headers: &[(&'static str, &str)]) -> Result<Self> {
        let wrong = |what: &str| Error::Setup(format!("the model's {what}"));
        let url = crate::web::address(&format!("{}/{path}", base.trim().trim_end_matches('/')))
            .ok_or_else(|| wrong("address is not an http or https URL"))?;
        let mut all = HeaderMap::new();
        for (name, value) in headers {
            all.insert(
                *name,
                HeaderValue::from_str(value).map_err(|_| wrong("key has characters that no key has"))?,
            );
        }
        let builder =
            crate::web::confine(reqwest::Client::builder(), &url).default_headers(all).timeout(TIMEOUT);
        Ok(Self { http: builder.build().map_err(|_| wrong("client cannot be made"))?, url, key: key.into() })
    }

    pub(super) async fn post(&self, body: &Value) -> Result<Value, String> {
        let mut tries = 0;
        let sent = loop {
            let sent = self.http.post(self.url.clone()).json(body).send().await;
            let usual = Duration::from_millis(500 << tries);
            match sent.as_ref().map_or(Some(usual), |response| wait_before_retry(response, usual)) {
                Some(wait) if tries < RETRIES => tokio::time::sleep(wait).await,
                _ => break sent,
            }
            tries += 1;
        };
        let origin = self.url.origin().ascii_serialization();
        let unreachable = |error: reqwest::Error| {
            format!("no answer from {origin} ({}); check the address", error.without_url())
        };
        let (mut response, mut bytes) = (sent.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            bytes.extend(chunk);
            if bytes.len() > LARGEST_REPLY {
                return Err(format!("{origin} sent over {} MiB", LARGEST_REPLY >> 20));
            }
        }
        let reply = serde_json::from_slice::<Value>(&bytes).ok();
        if let Some(reply) =
            reply.as_ref().filter(|reply| response.status().is_success() && reply["error"].is_null())
        {
            return Ok(reply.clone());
        }
        let said =
            reply.as_ref().and_then(|reply| reply["error"]["message"].as_str().or(reply["error"].as_str()));
        let said = said.unwrap_or("no message; check the address and the model's name");
        let said = if self.key.is_empty() { said.into() } else { said.replace(&self.key, "[key]") };
        Err(format!("{origin} answered {}: {said}", response.status()))
    }
}

/// `None` if there is no point in trying again.
fn wait_before_retry(response: &Response, usual: Duration) -> Option<Duration> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let is_passing = matches!(response.status().as_u16(), 408 | 409 | 429 | 500..);
    if response.status().is_success() || !header("x-should-retry").map_or(is_passing, |said| said == "true") {
        return None;
    }
    let seconds =
        |name, each: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * each).ok();
    let date = || {
        jiff::fmt::rfc2822::parse(header("retry-after")?)
            .ok()
            .map(|at| crate::until(jiff::Timestamp::now(), at.timestamp()))
    };
    let asked = seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(date);
    Some(asked.unwrap_or(usual)).filter(|wait| *wait <= LONGEST_WAIT)
}

//! One request to a model's API, tried again as both providers document.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Response, Url};
use serde_json::Value;

use crate::base::error::{Error, Result};

const RETRIES: u32 = 2;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps a router from dropping a connection that is silent while the model thinks.
const KEEPALIVE: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LARGEST_REPLY: usize = 16 << 20;

pub(super) struct Endpoint {
    http: reqwest::Client,
    base: Url,
    key: String,
}

/// A successful reply, as it was sent and parsed.
pub(super) struct Answer {
    pub(super) bytes: Vec<u8>,
    pub(super) json: Value,
}

pub(super) struct Failure {
    /// The status and the message in lower case, if the server answered.
    refusal: Option<(u16, String)>,
    /// For people, without the key.
    pub(super) text: String,
}

impl Failure {
    /// Whether the server refused the request as it was written, with these lower-case words.
    pub(super) fn objects_to(&self, words: &str) -> bool {
        matches!(&self.refusal, Some((400 | 404 | 422, message)) if message.contains(words))
    }

    pub(super) fn is_not_found(&self) -> bool {
        matches!(self.refusal, Some((404 | 405, _)))
    }
}

impl Endpoint {
    /// `headers` may hold `key`, which no error then shows.
    pub(super) fn new(base: &str, key: &str, headers: &[(&'static str, &str)]) -> Result<Self> {
        let wrong = |what: &str| Error::Setup(format!("the model's {what}"));
        let base =
            crate::base::web::address(base).ok_or_else(|| wrong("address is not an http or https URL"))?;
        let mut all = HeaderMap::new();
        for (name, value) in headers {
            all.insert(
                *name,
                HeaderValue::from_str(value).map_err(|_| wrong("key has characters that no key has"))?,
            );
        }
        let builder = crate::base::web::confine(reqwest::Client::builder(), &base)
            .default_headers(all)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(KEEPALIVE);
        Ok(Self { http: builder.build().map_err(|_| wrong("client cannot be made"))?, base, key: key.into() })
    }

    pub(super) fn host(&self) -> Option<&str> {
        self.base.host_str()
    }

    /// `timeout` is for each try.
    pub(super) async fn post(&self, path: &str, body: &Value, timeout: Duration) -> Result<Answer, Failure> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        let mut tries = 0;
        let sent = loop {
            let sent = self.http.post(url.clone()).timeout(timeout).json(body).send().await;
            let usual = Duration::from_millis(500 << tries);
            match sent.as_ref().map_or(Some(usual), |response| wait_before_retry(response, usual)) {
                Some(wait) if tries < RETRIES => tokio::time::sleep(wait).await,
                _ => break sent,
            }
            tries += 1;
        };
        let origin = url.origin().ascii_serialization();
        let unanswered = |error: reqwest::Error| {
            let text = if error.is_timeout() && !error.is_connect() {
                let waited = crate::base::clock::format_duration(timeout);
                format!(
                    "no answer from {origin} in {waited}; the limit is `timeout` under [model] in config.toml"
                )
            } else {
                format!("no answer from {origin} ({}); check the address", error.without_url())
            };
            Failure { refusal: None, text }
        };
        let (mut response, mut bytes) = (sent.map_err(unanswered)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
            bytes.extend(chunk);
            if bytes.len() > LARGEST_REPLY {
                return Err(Failure {
                    refusal: None,
                    text: format!("{origin} sent over {} MiB", LARGEST_REPLY >> 20),
                });
            }
        }
        let (status, json) = (response.status(), serde_json::from_slice::<Value>(&bytes).unwrap_or_default());
        if status.is_success() && json.is_object() && json["error"].is_null() {
            return Ok(Answer { bytes, json });
        }
        // Gemini puts its error in a list.
        let error = &json.get(0).unwrap_or(&json)["error"];
        let said = error["message"].as_str().or(error.as_str());
        let said = said.unwrap_or("no message; check the address and the model's name");
        let shown = if self.key.is_empty() { said.into() } else { said.replace(&self.key, "[key]") };
        let text = format!("{origin} answered {status}: {shown}");
        Err(Failure { refusal: Some((status.as_u16(), said.to_lowercase())), text })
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
            .map(|at| crate::base::clock::until(jiff::Timestamp::now(), at.timestamp()))
    };
    let asked = seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(date);
    Some(asked.unwrap_or(usual)).filter(|wait| *wait <= LONGEST_WAIT)
}

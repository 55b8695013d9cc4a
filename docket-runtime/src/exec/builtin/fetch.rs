//! Gets a web page. Each redirect is a call of its own, and a private address needs a rule.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Url, header, redirect};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::output::Lines;
use crate::exec::addresses::is_public;
use crate::exec::tool::{Context, Effect, Tool, ToolError, ToolSpec, on_own_thread};

const MOST_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(30);
/// Read past the model's share, so that a secret at the edge is whole when it is masked.
const MARGIN: usize = 16 << 10;

type Resolver = Arc<dyn Fn(&str) -> std::io::Result<Vec<IpAddr>> + Send + Sync>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// An http or https address.
    url: String,
}

/// `fetch`: the text at a URL. A request can carry data out, so it counts as a tool that writes.
pub fn fetch() -> Tool {
    fetch_with_resolver(|host| Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect()))
}

/// `fetch`, finding a host's addresses with `resolve`.
pub fn fetch_with_resolver(
    resolve: impl Fn(&str) -> std::io::Result<Vec<IpAddr>> + Send + Sync + 'static,
) -> Tool {
    let resolver: Resolver = Arc::new(resolve);
    Tool::builtin(spec().description("Gets the text of a web page."), move |arguments, context| {
        follow(arguments, context, resolver.clone())
    })
}

fn spec() -> ToolSpec {
    ToolSpec::new("fetch", Effect::Writes)
}

async fn follow(
    Arguments { url: written }: Arguments,
    context: Context,
    resolver: Resolver,
) -> Result<Value, ToolError> {
    let mut url = Url::parse(&written).map_err(|error| format!("not a URL ({error})"))?;
    // A rule has judged the text, so the text must say plainly where the request goes.
    if ![written.as_str(), &format!("{written}/")].contains(&url.as_str()) && !is_only_encoded(&written, &url)
    {
        return Err(format!("the URL is not in its plain form; call again with {url}").into());
    }
    let mut response = get(&url, context.private_network, &resolver).await?;
    context.reached.lock().extend(url.host_str().map(Into::into));
    for _ in 0..MOST_REDIRECTS {
        let Some(location) =
            response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())
        else {
            return page(url, response, &context).await;
        };
        url = url.join(location.to_str()?)?;
        let gated = (context.gate)(spec(), json!({"url": url.as_str()})).await;
        let call = gated.map_err(|refusal| format!("the redirect to {url} was not followed: {refusal}"))?;
        let next = get(&url, call.private_network, &resolver).await;
        let outcome = next
            .as_ref()
            .map(|response| json!({"status": response.status().as_u16()}))
            .map_err(ToString::to_string);
        (call.report)(outcome).await?;
        response = next?;
        context.reached.lock().extend(url.host_str().map(Into::into));
    }
    match response.status().is_redirection() {
        true => Err(format!("it redirects more than {MOST_REDIRECTS} times").into()),
        false => page(url, response, &context).await,
    }
}

fn is_only_encoded(written: &str, url: &Url) -> bool {
    let decoded = |text| percent_encoding::percent_decode_str(text).collect::<Vec<_>>();
    written.starts_with(&format!("{}/", url.origin().ascii_serialization()))
        && decoded(written) == decoded(url.as_str())
}

async fn get(url: &Url, may_be_private: bool, resolver: &Resolver) -> Result<reqwest::Response, ToolError> {
    let host = url
        .host_str()
        .filter(|_| matches!(url.scheme(), "http" | "https"))
        .ok_or("only http and https addresses can be fetched")?
        .to_owned();
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL with a user's name in it is not fetched, since that can disguise its host".into());
    }
    let addresses = match host.trim_matches(['[', ']']).parse() {
        Ok(address) => vec![address],
        Err(_) => {
            let (resolver, name) = (resolver.clone(), host.clone());
            on_own_thread(
                move || Ok(resolver(&name).map_err(|error| format!("cannot find {name}: {error}"))?),
            )
            .await?
        }
    };
    if let Some(private) = addresses.iter().find(|address| !may_be_private && !is_public(**address)) {
        return Err(format!(r#"{host} is at the private address {private}, which needs an allow rule with "sandbox": {{"private_network": true}}"#).into());
    }
    // Pinned, so that a second look-up cannot give another answer; and no proxy, which would do its own.
    let pinned: Vec<_> = addresses.into_iter().map(|address| SocketAddr::new(address, 0)).collect();
    let client = reqwest::Client::builder()
        .resolve_to_addrs(&host, &pinned)
        .no_proxy()
        .redirect(redirect::Policy::none());
    Ok(client.timeout(TIMEOUT).user_agent("docket").build()?.get(url.clone()).send().await?)
}

async fn page(url: Url, mut response: reqwest::Response, context: &Context) -> Result<Value, ToolError> {
    let room = context.limits.output_bytes;
    let mut bytes = Vec::new();
    while bytes.len() < room + MARGIN
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    let mut lines = Lines::new(room);
    if bytes.contains(&0) {
        lines.push("[this is not text]");
    } else {
        context
            .masked("fetch", &String::from_utf8_lossy(&bytes))
            .split_inclusive(['\n', '>'])
            .all(|line| lines.push(line));
    }
    Ok(
        json!({"url": url.as_str(), "status": response.status().as_u16(), "body": lines.into_text("the page goes on", "")}),
    )
}

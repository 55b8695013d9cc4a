//! Answers a command's connections.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use reqwest::{Body, Url};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::Shared;
use super::permission::Passage;
use super::upstream::{Failure, Route, origin};
use crate::exec::sandbox::kept::{self, Kept, Why};
use crate::rules::policy::HostRequest;

const MOST_CONNECTIONS: usize = 256;
/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;
/// These are about one connection, and are not passed on to the next.
const PER_CONNECTION: &[&str] = &[
    "connection",
    "proxy-connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// With one of these, some servers take a request for one with another method, or for another site or path.
const OVERRIDES: &[&str] = &[
    "upgrade",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-forwarded-host",
    "x-original-url",
    "x-rewrite-url",
];

type Response = hyper::Response<Body>;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// Why a request got no answer from its host.
enum Stopped {
    Refused(Kept),
    Failed(String, Failure),
    Malformed,
}

impl Shared {
    pub(super) async fn accept(
        self: Arc<Self>,
        listener: std::net::TcpListener,
        destination: Option<HostRequest>,
    ) {
        let Ok(listener) = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))
        else {
            return;
        };
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // This process has run out of descriptors, until some connection ends.
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                continue;
            };
            let (this, destination, _) = (self.clone(), destination.clone(), stream.set_nodelay(true));
            tokio::spawn(async move {
                match destination {
                    None => this.serve_as_proxy(stream).await,
                    Some(host) => match this.open(&host).await {
                        Ok(far) => this.pass_on(stream, far, host).await,
                        Err(stopped) => _ = this.tell(stopped),
                    },
                }
                drop(place);
            });
        }
    }

    async fn serve_as_proxy(self: Arc<Self>, stream: TcpStream) {
        // A connection has at most one tunnel, which takes it over.
        let tunnel = parking_lot::Mutex::new(None);
        let answer = async |mut request: Request<Incoming>| {
            let uri = request.uri().clone();
            let usual_port = match uri.scheme_str() {
                Some("http") => Some(80),
                Some("https") => Some(443),
                _ => None,
            };
            let port = uri.port_u16().or(usual_port).ok_or(Stopped::Malformed)?;
            let host =
                uri.host().and_then(|host| HostRequest::to(host, Some(port))).ok_or(Stopped::Malformed)?;
            if request.method() != Method::CONNECT {
                return self.forward(request, uri.scheme_str().ok_or(Stopped::Malformed)?, &host).await;
            }
            let far = self.open(&host).await?;
            *tunnel.lock() = Some((hyper::upgrade::on(&mut request), far, host));
            Ok(Response::new(Body::default()))
        };
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(answer(request).await.unwrap_or_else(|stopped| self.tell(stopped)))
        });
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await;
        if let Some((near, far, host)) = tunnel.into_inner()
            && let Ok(near) = near.await
        {
            self.pass_on(TokioIo::new(near), far, host).await;
        }
    }

    /// Returns the connection to the host if that may get anything, and `None` if each request must be judged.
    async fn open(&self, host: &HostRequest) -> Result<Option<TcpStream>, Stopped> {
        if self.permissions.passage(host).map_err(Stopped::Refused)? == Passage::Read {
            return Ok(None);
        }
        let far = self.route("https", host).await?.connect().await.map_err(failed(host))?;
        self.kept.add(Kept::new(Why::Reached, &host.host));
        Ok(Some(far))
    }

    async fn pass_on(&self, near: impl Stream, far: Option<TcpStream>, host: HostRequest) {
        let mut near = BufReader::new(near);
        if let Some(mut far) = far {
            let _ = far.set_nodelay(true);
            let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
        } else if near.fill_buf().await.is_ok_and(|start| start.first() != Some(&TLS_HANDSHAKE)) {
            self.serve_as_host(near, "http", &host).await;
        } else if let Ok(settings) = self.authority.standing_in_for(&host.host) {
            match tokio_rustls::TlsAcceptor::from(settings).accept(near).await {
                Ok(near) => self.serve_as_host(near, "https", &host).await,
                Err(_) => self.kept.add(Kept::new(Why::Certificate, &host.host).incidental(true)),
            }
        }
    }

    async fn serve_as_host(&self, stream: impl Stream, scheme: &str, host: &HostRequest) {
        let answer = |request| async {
            Ok::<_, Infallible>(
                self.forward(request, scheme, host).await.unwrap_or_else(|stopped| self.tell(stopped)),
            )
        };
        if http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service_fn(answer))
            .await
            .is_err_and(|error| error.is_parse())
        {
            self.kept.add(Kept {
                shown_as: Some(format!("data for {}", host.host)),
                ..Kept::new(Why::Method, &host.host)
            });
        }
    }

    /// The request goes to `host`, whatever its own headers say. Many sites share one server, which goes by those.
    async fn forward(
        &self,
        request: Request<Incoming>,
        scheme: &str,
        host: &HostRequest,
    ) -> Result<Response, Stopped> {
        let (mut head, body) = request.into_parts();
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let url = Url::parse(&(origin(scheme, host) + path))
            .ok()
            .filter(|_| path.starts_with('/'))
            .ok_or(Stopped::Malformed)?;
        let is_download = [Method::GET, Method::HEAD].contains(&head.method);
        let is_more = is_download && !body.is_end_stream()
            || OVERRIDES.iter().any(|name| head.headers.contains_key(*name))
            || url.query_pairs().any(|(name, _)| name == "_method");
        let request = HostRequest { method: (!is_more).then(|| head.method.to_string()), ..host.clone() };
        self.permissions.check(&request, &url).map_err(Stopped::Refused)?;

        keep_to_one_connection(&mut head.headers);
        head.headers.remove(header::HOST);
        let login = self.permissions.settings.login_for(&url).filter(|_| is_download && !is_more);
        if let Some(login) = login.and_then(|login| HeaderValue::from_str(login).ok()) {
            head.headers.entry(header::AUTHORIZATION).or_insert(login);
        }
        let mut outgoing = reqwest::Request::new(head.method.clone(), url.clone());
        *outgoing.headers_mut() = head.headers;
        *outgoing.body_mut() = (!body.is_end_stream()).then(|| Body::wrap(body));
        let mut response = self.send(outgoing, &request).await?;
        let location = response
            .headers()
            .get(header::LOCATION)
            .filter(|_| is_download && response.status().is_redirection());
        if let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok())
            && let Some(store) = self.permissions.follows(host, &next)
        {
            response = self.send(reqwest::Request::new(head.method, next), &store).await?;
        }
        let mut response = Response::from(response);
        keep_to_one_connection(response.headers_mut());
        Ok(response)
    }

    async fn send(
        &self,
        request: reqwest::Request,
        host: &HostRequest,
    ) -> Result<reqwest::Response, Stopped> {
        let route = self.route(request.url().scheme(), host).await?;
        let client = self.upstream.client(&route).map_err(failed(host))?;
        let response =
            client.execute(request).await.map_err(|error| failed(host)(error.without_url().into()))?;
        self.kept.add(Kept::new(Why::Reached, &host.host));
        Ok(response)
    }

    async fn route(&self, scheme: &str, host: &HostRequest) -> Result<Arc<Route>, Stopped> {
        let route = self.upstream.route(scheme, host).await.map_err(failed(host))?;
        route
            .addresses
            .iter()
            .try_for_each(|address| self.permissions.check_address(host, *address))
            .map_err(Stopped::Refused)?;
        Ok(route)
    }

    /// Tools seldom show such a response, so the command's result says the same.
    fn tell(&self, stopped: Stopped) -> Response {
        let (status, kept) = match stopped {
            Stopped::Refused(kept) => (StatusCode::FORBIDDEN, Some(kept)),
            Stopped::Failed(host, error) => {
                let cause =
                    std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source())
                        .last();
                (
                    StatusCode::BAD_GATEWAY,
                    cause.map(|cause| Kept::new(Why::Unreachable, format!("{host} ({cause})"))),
                )
            }
            Stopped::Malformed => (StatusCode::BAD_REQUEST, None),
        };
        let text = kept::notes(Vec::from_iter(kept.clone()), None)
            .iter()
            .map(|note| format!("docket: {note}\n"))
            .collect::<String>();
        kept.into_iter().for_each(|kept| self.kept.add(kept));
        let mut response = Response::new(text.into());
        *response.status_mut() = status;
        response
    }
}

fn failed(host: &HostRequest) -> impl Fn(Failure) -> Stopped {
    |error| Stopped::Failed(host.host.clone(), error)
}

fn keep_to_one_connection(headers: &mut HeaderMap) {
    PER_CONNECTION.iter().for_each(|name| _ = headers.remove(*name));
}

//! What the admin and metrics ports answer. `io::http` carries the requests.

mod access;
mod browser;
mod commands;
mod history;
mod listings;
mod locks;
mod nodes;
mod page;
mod prometheus;
mod reach;
mod reply;
mod snapshot;
mod summaries;

use std::net::IpAddr;
use std::sync::Arc;

use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde_json::json;

use crate::config::Tls;
use crate::report::Inspector;
use crate::report::status::Status;
pub use reach::ClientPorts;
use reply::{Refusal, Reply};

/// Which of the two HTTP ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Admin,
    Metrics,
}

/// One HTTP request.
pub struct Call {
    pub head: Parts,
    pub port: Port,
    pub caller: Caller,
}

/// What its connection shows of whoever makes a request.
#[derive(Clone)]
pub struct Caller {
    pub peer: IpAddr,
    /// The address of this server that the peer connected to.
    pub local: IpAddr,
    pub has_tls: bool,
    /// Of a certificate that the client port would take.
    pub subject: Option<String>,
}

impl Call {
    fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }
}

/// Routes HTTP requests to their answers.
pub struct Admin {
    server: Arc<Inspector>,
    window: prometheus::Window,
    history: history::History,
    /// Held while a snapshot is being sent.
    snapshot_turn: Arc<tokio::sync::Semaphore>,
}

impl Admin {
    pub fn new(server: Arc<Inspector>) -> Self {
        let snapshot_turn = tokio::sync::Semaphore::new(1).into();
        let (window, history) = Default::default();
        Admin { server, window, history, snapshot_turn }
    }

    /// Runs for ever, on a thread of its own.
    pub fn record_history(&self) {
        self.history.record(&self.server);
    }

    pub fn client_tls(&self) -> Option<&Tls> {
        self.server.config.client_tls.as_ref()
    }

    /// Whether the work may grow with the tree or with the number of clients.
    pub fn may_take_long(&self, call: &Call) -> bool {
        match call.head.uri.path() {
            "/ready" | "/started" | "/metrics" | "/status/summary" | "/status/history" => false,
            path => self.command_name(path).is_none_or(commands::may_take_long),
        }
    }

    /// Waits for the cores.
    pub fn answer(&self, call: &Call) -> Reply {
        self.route(call)
            .unwrap_or_else(|Refusal(status, why)| reply::json(status, &json!({ "error": why })))
    }

    fn route(&self, call: &Call) -> Result<Reply, Refusal> {
        let path = call.head.uri.path();
        if ![Method::GET, Method::HEAD, Method::POST].contains(&call.head.method) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "Use GET"));
        }
        let has_page = call.port == Port::Admin && self.server.config.http.has_status_page;
        if has_page && let Some(outcome) = page::answer(self, call) {
            return outcome;
        }
        match (path, call.port) {
            ("/metrics", _) => Ok(prometheus::scrape(&self.server, &self.window)),
            ("/ready", _) => Ok(self.probe("ready", |it| it.why_not_ready.is_none())),
            ("/started", _) => Ok(self.probe("started", Status::has_started)),
            (_, Port::Metrics) => Err(Refusal::new(StatusCode::NOT_FOUND, "Ask for /metrics")),
            _ => match self.command_name(path) {
                Some("") => Ok(commands::index(&self.server.config.http.command_path)),
                Some(name) => Ok(commands::run(self, call, name)),
                None => {
                    let commands = &self.server.config.http.command_path;
                    let why = format!("No such page; {commands}/ lists the commands");
                    Err(Refusal::new(StatusCode::NOT_FOUND, why))
                }
            },
        }
    }

    fn command_name<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.server.config.http.command_path)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    fn probe(&self, name: &str, test: fn(&Status) -> bool) -> Reply {
        let status = self.server.status();
        let (passes, reason) = (test(&status), status.why_not_ready);
        let code = if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        let answer = json!({ name: passes, "reason": reason, "disagreement": status.disagreement });
        reply::json(code, &answer)
    }
}

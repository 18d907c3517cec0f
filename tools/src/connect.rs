//! Opening a session, and saying why that failed.

use std::time::Duration;

use futures_util::future::join_all;
use ringkeeper_recipes::{Error, Keeper, zk};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::failure::{Failure, Outcome};
use crate::options::Options;

/// How long one server may be silent before the next is tried.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(4);
const PROBE_LIMIT: Duration = Duration::from_secs(2);
const MAX_SRVR_BYTES: u64 = 64 * 1024;

pub async fn connect(options: &Options) -> Outcome<Keeper> {
    let servers = without_spaces(&options.servers);
    let (code, reason) = match Keeper::connect_with(connector(options)?, &servers).await {
        Ok(keeper) => return Ok(keeper),
        Err(Error::Client(zk::Error::BadArguments(why))) => {
            ("BadArguments", format!(": {why}; write host:port,host:port[/chroot]"))
        }
        Err(Error::Client(zk::Error::AuthFailed)) => {
            ("AuthFailed", ": authentication failed; check -auth".to_owned())
        }
        Err(_) => {
            let reasons =
                join_all(addresses(&servers).into_iter().map(|it| diagnose(it, options.read_only)))
                    .await
                    .concat();
            let remedy = "Name running servers with -server host:port, or wait for them with -waitforconnection.";
            ("ConnectionLoss", format!("{reasons}\n{remedy}"))
        }
    };
    Err(Failure {
        code: Some(code),
        ..Failure::new(format!("Cannot connect to {servers}{reason}"))
    })
}

pub fn connector(options: &Options) -> Outcome<zk::Connector> {
    let mut connector = zk::Client::connector()
        .with_session_timeout(options.session_timeout())
        .with_connection_timeout(SILENCE_LIMIT)
        .with_readonly(options.read_only);
    if !options.wait_for_connection {
        connector = connector.with_fail_eagerly();
    }
    for auth in &options.auth {
        connector = match split_auth(auth)? {
            ("sasl", credential) => {
                let (user, password) = split_auth(credential)?;
                connector
                    .with_sasl(zk::SaslOptions::digest_md5(user.to_owned(), password.to_owned()))
            }
            (scheme, credential) => connector.with_auth(scheme, credential.as_bytes()),
        };
    }
    Ok(connector)
}

pub fn split_auth(auth: &str) -> Outcome<(&str, &str)> {
    let malformed = || Failure::new("-auth takes scheme:credential, such as digest:ann:secret");
    auth.split_once(':').ok_or_else(malformed)
}

pub fn without_spaces(servers: &str) -> String {
    servers.split(',').map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(",")
}

/// Each `host:port` of a connect string.
pub fn addresses(servers: &str) -> Vec<String> {
    let servers = servers.replace("tcp://", "");
    let hosts = servers.split_once('/').map_or(&*servers, |(hosts, _chroot)| hosts);
    let has_port = |host: &str| host.contains(':') && !host.ends_with(']');
    hosts
        .split(',')
        .map(|host| if has_port(host) { host.to_owned() } else { format!("{host}:2181") })
        .collect()
}

async fn diagnose(address: String, accepts_read_only: bool) -> String {
    let reason = match srvr(&address).await {
        Ok(answer) if ringkeeper_protocol::srvr::mode(&answer) == Some("read-only") => {
            let remedy = match accepts_read_only {
                true => {
                    "it gives a session then only with localSessionsEnabled=true in its zoo.cfg"
                }
                false => "pass -r",
            };
            format!("has no quorum and is read-only; {remedy}")
        }
        Ok(answer) if ringkeeper_protocol::srvr::mode(&answer).is_some() => {
            "is running, but gave no session".to_owned()
        }
        Ok(_) => {
            "accepts connections but is not serving; does the ensemble have a quorum?".to_owned()
        }
        Err(reason) => reason,
    };
    format!("\n  {address}: {reason}")
}

/// Asks a server about itself, which needs no session and is always allowed.
pub async fn srvr(address: &str) -> Result<String, String> {
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(b"srvr").await?;
        let mut answer = Vec::new();
        stream.take(MAX_SRVR_BYTES).read_to_end(&mut answer).await?;
        std::io::Result::Ok(String::from_utf8_lossy(&answer).into_owned())
    };
    match timeout(PROBE_LIMIT, exchange).await {
        Ok(answer) => answer.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer in {} s", PROBE_LIMIT.as_secs())),
    }
}

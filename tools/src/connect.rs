//! Opening a session, and saying why that failed.

use std::time::Duration;

use futures_util::future::join_all;
use ringkeeper_recipes::transport::{Connection, split_servers};
use ringkeeper_recipes::{Error, Keeper, Security, zk};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::failure::{Failure, Outcome};
use crate::options::Options;

/// How long one server may be silent before the next is tried.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(4);
const PROBE_LIMIT: Duration = Duration::from_secs(2);
const MAX_SRVR_BYTES: u64 = 64 * 1024;
/// An alert record, and its major version.
const TLS_ALERT: [u8; 2] = [0x15, 3];
pub const NEEDS_LOGIN: &str = "it requires a login; pass -auth sasl:user:password, or \
                               -client-configuration for Kerberos or a certificate";
const NEEDS_TLS: &str = "it speaks only TLS; pass -client-configuration, with a file that sets \
                         zookeeper.client.secure=true and names the stores";

pub async fn connect(options: &Options) -> Outcome<Keeper> {
    let servers = without_spaces(&options.servers);
    let (code, reason) = match Keeper::connect_securely(
        connector(options)?,
        &servers,
        &options.security,
    )
    .await
    {
        Ok(keeper) => return Ok(keeper),
        Err(Error::Client(zk::Error::BadArguments(why))) => {
            ("BadArguments", format!(": {why}; write host:port,host:port[/chroot]"))
        }
        Err(Error::Client(zk::Error::AuthFailed)) => {
            ("AuthFailed", format!(": authentication failed; check -auth, or else {NEEDS_LOGIN}"))
        }
        Err(Error::Refused(why)) => ("AuthFailed", format!("\n  {}", why.replace('\n', "\n  "))),
        Err(_) => {
            let reasons =
                join_all(split_servers(&servers).0.into_iter().map(|it| diagnose(it, options)))
                    .await
                    .concat();
            let remedy = "Name running servers with -server host:port, or wait for them with -waitforconnection.";
            ("ConnectionLoss", format!("{reasons}\n{remedy}"))
        }
    };
    Err(Failure::new(format!("Cannot connect to {servers}{reason}")).with_code(code))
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
        let (scheme, credential) = split_auth(auth)?;
        connector = connector.with_auth(scheme, credential.as_bytes());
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

pub async fn diagnose(address: String, options: &Options) -> String {
    let reason = match srvr(&address, &options.security).await {
        Ok(answer) if ringkeeper_protocol::srvr::mode(&answer) == Some("read-only") => {
            let remedy = match options.read_only {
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
pub async fn srvr(address: &str, security: &Security) -> Result<String, String> {
    let exchange = async {
        let mut stream = Connection::open(address, security).await?.stream;
        stream.write_all(b"srvr").await?;
        let mut answer = Vec::new();
        stream.take(MAX_SRVR_BYTES).read_to_end(&mut answer).await?;
        if answer.starts_with(&TLS_ALERT) {
            return Err(std::io::Error::other(NEEDS_TLS));
        }
        Ok(String::from_utf8_lossy(&answer).into_owned())
    };
    match timeout(PROBE_LIMIT, exchange).await {
        Ok(answer) => answer.map_err(|error| ringkeeper_tls::explain(error).to_string()),
        Err(_) => Err(format!("no answer in {} s", PROBE_LIMIT.as_secs())),
    }
}

//! `rkcli backup`. Its request is Ringkeeper's own, which no ZooKeeper client library can send.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use ringkeeper_protocol::client::{Client, Incoming};
use ringkeeper_protocol::{ConnectRequest, ErrorCode, Reader, Request, path};
use ringkeeper_recipes::transport::{Connection, split_servers};
use ringkeeper_storage::disk::{Disk, OsDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::snapshot;
use tokio::time::timeout;

use super::places::PARTIAL_PREFIX;
use super::summary;
use crate::connect::{self, SILENCE_LIMIT};
use crate::failure::{Failure, Outcome};
use crate::options::Options;
use crate::output::Reply;

/// A chunk holds at least one node, whose data and ACL may be as large as a request.
const MAX_REPLY_BYTES: usize = 256 << 20;

pub async fn main(options: &Options, file: &Path) -> Outcome<Reply> {
    if file.symlink_metadata().is_ok() {
        return Err(Failure::new(format!("{} exists already; name a new file", file.display())));
    }
    let absolute = std::path::absolute(file).doing("find", file)?;
    let dir = absolute.parent().unwrap_or(&absolute);
    let partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(dir);
    let mut partial = partial.doing("create a file in", dir)?;
    let mut session = Session::open(options).await?;
    let copied =
        session.copy(options, |bytes| Ok(partial.write_all(bytes).doing("write", file)?)).await;
    // If this fails, the session expires by itself.
    let _ = session.call(&Request::CloseSession).await;
    copied?;
    partial.as_file().sync_all().doing("flush", file)?;
    // Only a backup that has been read back gets its name.
    let (state, bytes) = snapshot::load_file(&OsDisk, partial.path())?;
    partial.persist_noclobber(file).map_err(io::Error::from).doing("create", file)?;
    OsDisk.sync_dir(dir).doing("flush", dir)?;
    let headline = format!("Saved {bytes} bytes from {} in {}", session.address, file.display());
    Ok(summary(headline, &state).field("bytes", bytes.into()))
}

/// The connection that a backup is read over.
struct Session {
    address: String,
    connection: Connection,
    patience: Duration,
    client: Client<()>,
}

impl Session {
    async fn open(options: &Options) -> Outcome<Session> {
        let (addresses, chroot) = split_servers(&options.servers);
        if !chroot.trim_end_matches('/').is_empty() {
            return Err(Failure::new(
                "A backup holds the whole tree; leave the chroot out of -server",
            ));
        }
        let mut reasons = String::new();
        for address in &addresses {
            match Session::handshake(address, options).await {
                Ok(session) => return Ok(session),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    reasons += &format!("\n  {address}: {error}")
                }
                Err(_) => reasons += &connect::diagnose(address.clone(), options).await,
            }
        }
        Err(Failure::new(format!(
            "Cannot connect to {}{reasons}\nName a serving member with -server.",
            addresses.join(",")
        )))
    }

    async fn handshake(address: &str, options: &Options) -> io::Result<Session> {
        let (security, patience) = (&options.security, options.session_timeout());
        let mut connection = timeout(SILENCE_LIMIT, Connection::open(address, security)).await??;
        let (mut client, mut frame) = (Client::default(), Vec::new());
        let request = client.handshake(patience.as_millis() as i32);
        ConnectRequest { read_only: Some(options.read_only), ..request }.encode_frame(&mut frame);
        let answer = timeout(patience, connection.begin(&frame, security)).await??;
        client.receive(&answer).map_err(io::Error::other)?;
        Ok(Session { address: address.into(), connection, patience, client })
    }

    async fn exchange(&mut self, frame: &[u8]) -> Result<Vec<u8>, &'static str> {
        let answer = timeout(self.patience, self.connection.exchange(frame, MAX_REPLY_BYTES)).await;
        answer.map_err(|_| "it did not answer in time")?.map_err(|_| "it closed the connection")
    }

    /// Returns the reply's body.
    async fn call(&mut self, request: &Request<'_>) -> Outcome<Vec<u8>> {
        let mut frame = Vec::new();
        self.client.send((), request, &mut frame);
        let frame = self.exchange(&frame).await.map_err(|error| self.failure(error))?;
        let incoming = self.client.receive(&frame).map_err(|error| self.failure(error))?;
        let Incoming::Reply((), reply) = incoming else {
            return Err(self.failure("it sent no reply"));
        };
        let why = match reply.error {
            None => return Ok(reply.body.rest().to_vec()),
            Some(ErrorCode::SessionClosedRequireSaslAuth) => connect::NEEDS_LOGIN,
            Some(ErrorCode::NoAuth) => {
                "only the super user may take a backup; set \
                 DigestAuthenticationProvider.superDigest on the server, and pass \
                 -auth digest:super:PASSWORD, or log in as a superUser by SASL or a certificate"
            }
            Some(ErrorCode::AuthFailed) => "authentication failed; check -auth",
            Some(ErrorCode::ThrottledOp) => "it is busy with other backups; try again after them",
            Some(ErrorCode::Unimplemented) => {
                "it is not Ringkeeper; copy a ZooKeeper's files and use rkcli import-zookeeper"
            }
            _ => &format!("it answered with error {}", reply.header.err),
        };
        Err(self.failure(why))
    }

    fn failure(&self, why: impl std::fmt::Display) -> Failure {
        Failure::new(format!("No backup was taken from {}: {why}", self.address))
    }

    async fn copy(
        &mut self,
        options: &Options,
        mut write: impl FnMut(&[u8]) -> Outcome<()>,
    ) -> Outcome<()> {
        for auth in &options.auth {
            let (scheme, credential) = connect::split_auth(auth)?;
            let (scheme, credential) = (Some(scheme.into()), Some(credential.as_bytes()));
            self.call(&Request::Auth { scheme, credential }).await?;
        }
        // So that a follower's backup holds every write that was acknowledged before it began.
        if !options.read_only {
            self.call(&Request::Sync { path: Some(path::ROOT.into()) }).await?;
        }
        write(&snapshot::file_header(0))?;
        for chunk in 0.. {
            let body = self.call(&Request::Backup { chunk }).await?;
            match Reader::new(&body).buffer().map_err(|error| self.failure(error))? {
                Some(bytes) => write(bytes)?,
                None => break,
            }
        }
        Ok(())
    }
}

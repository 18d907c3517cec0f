//! `rkcli backup`. Its request is Ringkeeper's own, which no ZooKeeper client library can send.

use std::io::{self, BufReader, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;

use ringkeeper_protocol::client::{Client, Incoming, read_frame};
use ringkeeper_protocol::{ConnectRequest, ErrorCode, Reader, Request, path};
use ringkeeper_storage::disk::{Disk, OsDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::snapshot;

use super::places::PARTIAL_PREFIX;
use super::summary;
use crate::connect::{self, SILENCE_LIMIT};
use crate::failure::{Failure, Outcome};
use crate::options::Options;
use crate::output::Reply;

/// A chunk holds at least one node, whose data and ACL may be as large as a request.
const MAX_REPLY_BYTES: usize = 256 << 20;

pub fn main(options: &Options, file: &Path) -> Outcome<Reply> {
    if file.symlink_metadata().is_ok() {
        return Err(Failure::new(format!("{} exists already; name a new file", file.display())));
    }
    let absolute = std::path::absolute(file).doing("find", file)?;
    let dir = absolute.parent().unwrap_or(&absolute);
    let partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(dir);
    let mut partial = partial.doing("create a file in", dir)?;
    let mut session = Session::open(options)?;
    let copied =
        session.copy(options, |bytes| Ok(partial.write_all(bytes).doing("write", file)?));
    // If this fails, the session expires by itself.
    let _ = session.call(&Request::CloseSession);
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
    stream: BufReader<TcpStream>,
    client: Client<()>,
}

impl Session {
    fn open(options: &Options) -> Outcome<Session> {
        let servers = connect::without_spaces(&options.servers);
        if servers.replace("tcp://", "").trim_end_matches('/').contains('/') {
            return Err(Failure::new(
                "A backup holds the whole tree; leave the chroot out of -server",
            ));
        }
        let mut reasons = String::new();
        for address in connect::addresses(&servers) {
            match Session::handshake(&address, options) {
                Ok(session) => return Ok(session),
                Err(error) => reasons += &format!("\n  {address}: {error}"),
            }
        }
        Err(Failure::new(format!(
            "Cannot connect to {servers}{reasons}\nName a serving member with -server."
        )))
    }

    fn handshake(address: &str, options: &Options) -> io::Result<Session> {
        let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
        for candidate in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&candidate, SILENCE_LIMIT));
        }
        let (stream, client, mut frame) = (BufReader::new(stream?), Client::default(), Vec::new());
        let request = client.handshake(options.session_timeout().as_millis() as i32);
        ConnectRequest { read_only: Some(options.read_only), ..request }.encode_frame(&mut frame);
        stream.get_ref().set_read_timeout(Some(options.session_timeout()))?;
        let mut session = Session { address: address.into(), stream, client };
        let answer = session.exchange(&frame)?;
        session.client.receive(&answer).map_err(io::Error::other)?;
        Ok(session)
    }

    fn exchange(&mut self, frame: &[u8]) -> io::Result<Vec<u8>> {
        self.stream.get_mut().write_all(frame)?;
        read_frame(&mut self.stream, MAX_REPLY_BYTES).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => error,
            _ => io::Error::other("it closed the connection, or did not answer in time"),
        })
    }

    /// Returns the reply's body.
    fn call(&mut self, request: &Request<'_>) -> Outcome<Vec<u8>> {
        let mut frame = Vec::new();
        self.client.send((), request, &mut frame);
        let frame = self.exchange(&frame).map_err(|error| self.failure(error))?;
        let incoming = self.client.receive(&frame).map_err(|error| self.failure(error))?;
        let Incoming::Reply((), reply) = incoming else {
            return Err(self.failure("it sent no reply"));
        };
        let why = match reply.error {
            None => return Ok(reply.body.rest().to_vec()),
            Some(ErrorCode::NoAuth | ErrorCode::SessionClosedRequireSaslAuth) => {
                "only the super user may take a backup; set \
                 DigestAuthenticationProvider.superDigest on the server, and pass \
                 -auth digest:super:PASSWORD"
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

    fn copy(
        &mut self,
        options: &Options,
        mut write: impl FnMut(&[u8]) -> Outcome<()>,
    ) -> Outcome<()> {
        for auth in &options.auth {
            let (scheme, credential) = connect::split_auth(auth)?;
            let (scheme, credential) = (Some(scheme.into()), Some(credential.as_bytes()));
            self.call(&Request::Auth { scheme, credential })?;
        }
        // So that a follower's backup holds every write that was acknowledged before it began.
        if !options.read_only {
            self.call(&Request::Sync { path: Some(path::ROOT.into()) })?;
        }
        write(&snapshot::file_header(0))?;
        for chunk in 0.. {
            let body = self.call(&Request::Backup { chunk })?;
            match Reader::new(&body).buffer().map_err(|error| self.failure(error))? {
                Some(bytes) => write(bytes)?,
                None => break,
            }
        }
        Ok(())
    }
}

//! `rkcli backup`. Its request is Ringkeeper's own, which no ZooKeeper client library can send.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;

use ringkeeper_protocol::codes::xid;
use ringkeeper_protocol::records::PASSWORD_LENGTH;
use ringkeeper_protocol::{ConnectRequest, ErrorCode, Put, Reader, ReplyHeader, Request, path};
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
const MAX_REPLY_BYTES: u32 = 256 << 20;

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
    let _ = session.call(1, &Request::CloseSession);
    copied?;
    partial.as_file().sync_all().doing("flush", file)?;
    // Only a backup that has been read back gets its name.
    let (state, bytes) = snapshot::load_file(&OsDisk, partial.path())?;
    partial.persist_noclobber(file).map_err(io::Error::from).doing("create", file)?;
    OsDisk.sync_dir(dir).doing("flush", dir)?;
    let headline = format!("Saved {bytes} bytes from {} in {}", session.address, file.display());
    Ok(summary(headline, &state).field("bytes", bytes.into()))
}

struct Session {
    address: String,
    stream: BufReader<TcpStream>,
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
        let mut session = Session { address: address.into(), stream: BufReader::new(stream?) };
        let request = ConnectRequest {
            timeout_ms: options.session_timeout.as_millis() as i32,
            password: &[0; PASSWORD_LENGTH],
            read_only: Some(options.read_only),
            ..ConnectRequest::default()
        };
        let mut frame = Vec::new();
        frame.put_frame(|out| request.encode(out));
        session.stream.get_ref().set_read_timeout(Some(options.session_timeout))?;
        session.exchange(&frame).map(|_| session)
    }

    fn exchange(&mut self, frame: &[u8]) -> io::Result<Vec<u8>> {
        self.stream.get_mut().write_all(frame)?;
        let (mut length, mut reply) = ([0; 4], Vec::new());
        let closed = || io::Error::other("it closed the connection, or did not answer in time");
        self.stream.read_exact(&mut length).map_err(|_| closed())?;
        let length = u32::from_be_bytes(length);
        if length > MAX_REPLY_BYTES {
            return Err(io::Error::other("it does not speak ZooKeeper's protocol"));
        }
        let count = self.stream.by_ref().take(length.into()).read_to_end(&mut reply)?;
        if count == length as usize { Ok(reply) } else { Err(closed()) }
    }

    /// Returns the reply's body.
    fn call(&mut self, xid: i32, request: &Request<'_>) -> Outcome<Vec<u8>> {
        let mut frame = Vec::new();
        request.encode_frame(xid, &mut frame);
        let mut reply = self.exchange(&frame).map_err(|error| self.failure(error))?;
        let header = ReplyHeader::decode(&mut Reader::new(&reply));
        let code = header.map_err(|error| self.failure(error))?.err;
        let why = match ErrorCode::from_code(code) {
            _ if code == 0 => return Ok(reply.split_off(ReplyHeader::SIZE)),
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
            _ => &format!("it answered with error {code}"),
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
            self.call(xid::AUTH, &Request::Auth { scheme, credential })?;
        }
        // So that a follower's backup holds every write that was acknowledged before it began.
        if !options.read_only {
            self.call(1, &Request::Sync { path: Some(path::ROOT.into()) })?;
        }
        write(&snapshot::file_header(0))?;
        for chunk in 0.. {
            let body = self.call(1, &Request::Backup { chunk })?;
            match Reader::new(&body).buffer().map_err(|error| self.failure(error))? {
                Some(bytes) => write(bytes)?,
                None => break,
            }
        }
        Ok(())
    }
}

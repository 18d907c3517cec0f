//! A blocking client for the work round a load.

use std::io::{BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringkeeper_protocol::client::{Client, Incoming, read_frame};
use ringkeeper_protocol::{CreateMode, ErrorCode, OpCode, Request, Stat};
use ringkeeper_tls::explain;

use super::reply::{MAX_REPLY_BYTES, Reply};
use crate::failure::{Violation, check, stop_if_interrupted, violation};
use crate::target::{Stream, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// Requests in flight at once.
const BATCH: usize = 256;
/// Little enough for a socket to take, so that a refusal is read at once.
const BATCH_BYTES: usize = 1 << 20;

/// One session, for setting a run up, checking it and cleaning up after it.
pub struct Admin {
    address: SocketAddr,
    stream: BufReader<Box<dyn Stream>>,
    /// Each request's tag is its place in its batch.
    client: Client<usize>,
}

impl Admin {
    /// Tries each server once.
    pub fn connect(target: &Target) -> Result<Admin> {
        let mut failures = Vec::new();
        for address in target.addresses() {
            match Admin::connect_to(target, address, CONNECT_TIMEOUT) {
                Ok(admin) => return Ok(admin),
                Err(error) => failures.push(format!("{address}: {error}")),
            }
        }
        let failures = failures.join(", ");
        Err(anyhow!("cannot open a session ({failures}); check that a server is serving there"))
    }

    /// `patience` bounds the connect and the handshake, each by itself.
    pub fn connect_to(target: &Target, address: SocketAddr, patience: Duration) -> Result<Admin> {
        let stream = TcpStream::connect_timeout(&address, patience)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let socket = stream.try_clone()?;
        let stream = target.secure(stream)?;
        let (stream, client, mut output) = (BufReader::new(stream), Client::default(), Vec::new());
        client.handshake(REPLY_TIMEOUT.as_millis() as i32).encode_frame(&mut output);
        let mut admin = Admin { address, stream, client };
        admin.write(&output)?;
        let answer = admin.read()?;
        admin.client.receive(&answer).map_err(|why| anyhow!("the session was refused: {why}"))?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let (mut login, mut reply) = (target.security.login(target.host_of(address)), None);
        while let Some(login) = &mut login
            && let Some(frame) = login.next(reply.as_deref()).map_err(anyhow::Error::msg)?
        {
            admin.write(&frame)?;
            reply = Some(admin.read()?);
        }
        Ok(admin)
    }

    fn write(&mut self, output: &[u8]) -> Result<()> {
        let stream = self.stream.get_mut();
        Ok(stream.write_all(output).and_then(|()| stream.flush()).map_err(explain)?)
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        read_frame(&mut self.stream, MAX_REPLY_BYTES).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => anyhow!("no answer came"),
            ErrorKind::UnexpectedEof => anyhow!("closed by the server"),
            _ => explain(error).into(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Hangs up, and leaves the session to expire.
    pub fn abandon(mut self) {
        self.client = Client::default();
    }

    fn pipeline(
        &mut self,
        calls: &[Request],
        handle: impl FnMut(usize, Reply) -> Result<()>,
    ) -> Result<()> {
        self.send(calls).and_then(|()| self.receive(handle))
    }

    /// Makes the calls, each of which must end in `error`.
    pub fn expect(&mut self, calls: &[Request], error: Option<ErrorCode>) -> Result<()> {
        self.pipeline(calls, |_, reply| {
            ensure!(reply.error == error, "the server answered {:?}", reply.error);
            Ok(())
        })
    }

    /// The same for a call on each of any number of paths.
    pub fn expect_each(
        &mut self,
        mut paths: impl Iterator<Item = String>,
        call: impl Fn(&str) -> Request<'_>,
        error: Option<ErrorCode>,
    ) -> Result<()> {
        loop {
            stop_if_interrupted()?;
            let mut bytes = 0;
            let next =
                || (bytes < BATCH_BYTES).then(|| paths.next())?.inspect(|it| bytes += it.len());
            let batch = Vec::from_iter(std::iter::from_fn(next).take(BATCH));
            if batch.is_empty() {
                return Ok(());
            }
            self.expect(&Vec::from_iter(batch.iter().map(|path| call(path))), error)?;
        }
    }

    pub fn send(&mut self, calls: &[Request]) -> Result<()> {
        ensure!(self.client.in_flight() == 0, "an earlier request has failed");
        let mut output = Vec::new();
        calls.iter().enumerate().for_each(|(at, call)| self.client.send(at, call, &mut output));
        self.write(&output)
    }

    /// Gives `handle` each reply to what was sent, with its call's place.
    pub fn receive(&mut self, mut handle: impl FnMut(usize, Reply) -> Result<()>) -> Result<()> {
        while self.client.in_flight() != 0 {
            let frame = self.read()?;
            let Incoming::Reply(index, reply) =
                self.client.receive(&frame).map_err(Violation::from)?
            else {
                violation!("a reply came that nothing had asked for");
            };
            let reply = Reply::new(reply);
            if let Some(error) = reply.passing_error() {
                bail!("the server answered {error:?}");
            }
            handle(index, reply)?;
        }
        Ok(())
    }

    fn call<T>(&mut self, call: Request, read: impl Fn(Reply) -> Result<T>) -> Result<T> {
        let mut value = None;
        self.pipeline(&[call], |_, reply| read(reply).map(|read| value = Some(read)))?;
        value.context("no reply came")
    }

    /// Creates a persistent sequential node, and returns its path.
    pub fn create_unique(&mut self, prefix: &str) -> Result<String> {
        let call = Request::create(prefix, b"", CreateMode::PersistentSequential);
        self.call(call, |mut reply| {
            ensure!(
                !matches!(reply.error, Some(ErrorCode::NoNode | ErrorCode::BadArguments)),
                "cannot create {prefix:?}, as the path in the connect string does not exist; \
                 create it first, or leave it out"
            );
            reply.succeeded(prefix)?;
            let path = String::from_utf8_lossy(reply.bytes()?);
            // This is what gets deleted afterwards.
            check!(path.starts_with(prefix), "creating {prefix:?} was answered with {path:?}");
            Ok(path.into_owned())
        })
    }

    pub fn create_all(&mut self, mut nodes: impl Iterator<Item = (String, Vec<u8>)>) -> Result<()> {
        loop {
            stop_if_interrupted()?;
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < BATCH
                && bytes < BATCH_BYTES
                && let Some(node) = nodes.next()
            {
                bytes += node.1.len();
                batch.push(node);
            }
            if batch.is_empty() {
                return Ok(());
            }
            let mode = CreateMode::Persistent;
            let calls = batch.iter().map(|(path, data)| Request::create(path, data, mode));
            let calls: Vec<_> = calls.collect();
            self.pipeline(&calls, |index, reply| reply.succeeded(&batch[index].0))?;
        }
    }

    /// Waits until this server has every write that any has acknowledged.
    pub fn sync(&mut self) -> Result<()> {
        self.call(Request::Sync { path: Some("/".into()) }, |reply| reply.succeeded("/"))
    }

    pub fn stat(&mut self, path: &str) -> Result<Stat> {
        self.call(Request::read(OpCode::Exists, path, false), |mut reply| {
            reply.succeeded(path)?;
            Ok(reply.stat()?)
        })
    }

    fn child_paths(&mut self, path: &str) -> Result<Vec<String>> {
        self.call(Request::read(OpCode::GetChildren, path, false), |mut reply| {
            reply.succeeded(path)?;
            let names = (0..reply.count()?).map(|_| reply.bytes());
            names.map(|name| Ok(format!("{path}/{}", String::from_utf8_lossy(name?)))).collect()
        })
    }

    /// Deletes a node and all below it. Leaves are never listed, which halves the requests.
    pub fn delete_tree(&mut self, root: &str) -> Result<()> {
        let mut doomed = vec![root.to_owned()];
        while !doomed.is_empty() {
            // Children are pushed after their parent, and so go before it.
            let batch: Vec<_> = std::iter::from_fn(|| doomed.pop()).take(BATCH).collect();
            let calls: Vec<_> = batch.iter().map(Request::delete).collect();
            let mut parents = Vec::new();
            self.pipeline(&calls, |index, reply| {
                match reply.error {
                    Some(ErrorCode::NotEmpty) => parents.push(batch[index].clone()),
                    Some(ErrorCode::NoNode) => {}
                    _ => reply.succeeded(&batch[index])?,
                }
                Ok(())
            })?;
            doomed.extend(parents.iter().cloned());
            for parent in &parents {
                doomed.extend(self.child_paths(parent)?);
            }
        }
        Ok(())
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        // A session that cannot be closed owns nothing, and expires.
        if self.client.is_connected() {
            let _ = self.call(Request::CloseSession, |_| Ok(()));
        }
    }
}

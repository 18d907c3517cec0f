//! A blocking client for the work round a load.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringkeeper_protocol::{ConnectResponse, CreateMode, ErrorCode, Stat, Zxid};

use super::message::{Call, Reply, decode_handshake, encode_handshake, next_frame};
use crate::failure::{check, stop_if_interrupted};
use crate::target::Target;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// Requests in flight at once.
const BATCH: usize = 256;
/// Little enough for a socket to take, so that a refusal is read at once.
const BATCH_BYTES: usize = 1 << 20;

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Admin {
    stream: Box<dyn Stream>,
    input: Vec<u8>,
    broken: bool,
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
        let stream: Box<dyn Stream> = match &target.tls {
            Some(tls) => Box::new(tls.connect_over(address.ip(), stream)?),
            None => Box::new(stream),
        };
        let mut admin = Admin { stream, input: Vec::new(), broken: false };
        let mut output = Vec::new();
        encode_handshake(&ConnectResponse::default(), Zxid(0), REPLY_TIMEOUT, &mut output);
        admin.exchange(&output, 1, |_, frame| {
            ensure!(decode_handshake(frame)?.timeout_ms > 0, "the session was refused");
            Ok(())
        })?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(admin)
    }

    fn exchange(
        &mut self,
        output: &[u8],
        count: usize,
        mut handle: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // Any early return leaves replies unread.
        self.broken = true;
        self.stream.write_all(output).and_then(|()| self.stream.flush())?;
        let (mut handled, mut chunk) = (0, [0; 16 * 1024]);
        while handled < count {
            let length = match self.stream.read(&mut chunk) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("no answer came"),
                other => other?,
            };
            ensure!(length > 0, "closed by the server");
            self.input.extend_from_slice(&chunk[..length]);
            let mut rest = self.input.as_slice();
            while let Some((frame, after)) = next_frame(rest)? {
                check!(handled < count, "a reply came that nothing had asked for");
                handle(handled, frame)?;
                (handled, rest) = (handled + 1, after);
            }
            self.input.drain(..self.input.len() - rest.len());
        }
        self.broken = false;
        Ok(())
    }

    fn pipeline(
        &mut self,
        calls: &[Call],
        mut handle: impl FnMut(usize, Reply) -> Result<()>,
    ) -> Result<()> {
        let mut output = Vec::new();
        calls.iter().zip(1..).for_each(|(call, xid)| call.encode(xid, &mut output));
        self.exchange(&output, calls.len(), |index, frame| {
            let reply = Reply::decode(frame)?;
            check!(reply.xid as usize == index + 1, "replies came out of order");
            if let Some(error) = reply.passing_error() {
                bail!("the server answered {error:?}");
            }
            handle(index, reply)
        })
    }

    fn call<T>(&mut self, call: Call, read: impl Fn(Reply) -> Result<T>) -> Result<T> {
        let mut value = None;
        self.pipeline(&[call], |_, reply| read(reply).map(|read| value = Some(read)))?;
        value.context("no reply came")
    }

    /// Creates a persistent sequential node, and returns its path.
    pub fn create_unique(&mut self, prefix: &str) -> Result<String> {
        let call = Call::Create { path: prefix, data: b"", mode: CreateMode::PersistentSequential };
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
            let calls = batch.iter().map(|(path, data)| Call::Create { path, data, mode });
            let calls: Vec<_> = calls.collect();
            self.pipeline(&calls, |index, reply| reply.succeeded(&batch[index].0))?;
        }
    }

    /// Waits until this server has every write that any has acknowledged.
    pub fn sync(&mut self) -> Result<()> {
        self.call(Call::Sync, |reply| reply.succeeded("/"))
    }

    pub fn stat(&mut self, path: &str) -> Result<Stat> {
        self.call(Call::Exists { path, watch: false }, |mut reply| {
            reply.succeeded(path)?;
            Ok(reply.stat()?)
        })
    }

    fn child_paths(&mut self, path: &str) -> Result<Vec<String>> {
        self.call(Call::GetChildren { path }, |mut reply| {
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
            let calls: Vec<_> = batch.iter().map(|path| Call::Delete { path }).collect();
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
        if !self.broken {
            let _ = self.call(Call::CloseSession, |_| Ok(()));
        }
    }
}

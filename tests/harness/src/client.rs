//! A blocking client that hides nothing: no retries, no pings, no reconnecting.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use ringkeeper_protocol::client::{self as wire, Incoming};
use ringkeeper_protocol::{
    ConnectRequest, ErrorCode, EventType, Reader, ReplyHeader, Request, SessionId, Stat,
    WatchEvent, Zxid,
};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::{PATIENCE, wait_for};

/// A socket that speaks in frames, before or without any handshake.
#[derive(Debug)]
pub struct Connection(BufReader<Box<dyn Stream>>, Arc<TcpStream>);

/// A connection, with or without TLS.
trait Stream: Read + Write + Send + Sync + std::fmt::Debug {}

impl<T: Read + Write + Send + Sync + std::fmt::Debug> Stream for T {}

/// A second handle that takes no second descriptor.
#[derive(Debug)]
struct Shared(Arc<TcpStream>);

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Connection> {
        Connection::open_with(address, |socket| socket)
    }

    /// The handshake happens on first use.
    pub fn open_tls(address: SocketAddr, config: &Arc<ClientConfig>) -> io::Result<Connection> {
        let tls = ClientConnection::new(config.clone(), address.ip().into()).expect("a TLS client");
        Connection::open_with(address, |socket| StreamOwned::new(tls, socket))
    }

    fn open_with<S: Stream + 'static>(
        address: SocketAddr,
        wrap: impl FnOnce(Shared) -> S,
    ) -> io::Result<Connection> {
        let socket = Arc::new(TcpStream::connect(address)?);
        socket.set_nodelay(true)?;
        let connection = Connection(BufReader::new(Box::new(wrap(Shared(socket.clone())))), socket);
        connection.set_timeout(PATIENCE);
        Ok(connection)
    }

    pub fn socket(&self) -> &TcpStream {
        &self.1
    }

    pub fn set_timeout(&self, timeout: Duration) {
        self.socket().set_read_timeout(Some(timeout)).expect("a timeout above zero");
        self.socket().set_write_timeout(Some(timeout)).expect("a timeout above zero");
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes).and_then(|()| self.0.get_mut().flush())
    }

    /// The next frame's content.
    pub fn receive(&mut self) -> io::Result<Vec<u8>> {
        wire::read_frame(&mut self.0, usize::MAX)
    }

    /// Reads until the server closes, and returns what it sent first.
    #[track_caller]
    pub fn until_closed(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        match self.0.read_to_end(&mut rest) {
            Err(error) if error.kind() != ErrorKind::ConnectionReset => {
                panic!("the connection was not closed: {error}")
            }
            _ => rest,
        }
    }
}

/// A connection with a session. It panics if replies come out of order or their zxids go back.
#[derive(Debug)]
pub struct Client {
    pub connection: Connection,
    /// Each request's tag is its opcode.
    wire: wire::Client<i32>,
    /// The notifications that have come so far, for the caller to take.
    pub events: Vec<Event>,
}

/// For the session and the last zxid.
impl std::ops::Deref for Client {
    type Target = wire::Client<i32>;

    fn deref(&self) -> &Self::Target {
        &self.wire
    }
}

/// A watch's notification.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventType,
    pub path: String,
    pub zxid: Zxid,
}

/// Sessions.
impl Client {
    /// A new session that outlasts a test without pings. Waits for a server that refuses.
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Client {
        wait_for("a new session", || Client::with_timeout(address, 2 * PATIENCE).ok())
    }

    pub fn with_timeout(address: SocketAddr, timeout: Duration) -> io::Result<Client> {
        let timeout_ms = timeout.as_millis() as i32;
        let request = ConnectRequest { timeout_ms, read_only: Some(false), ..Default::default() };
        Client::handshake(address, &request)
    }

    /// A new session over TLS, with no second try.
    pub fn with_tls(address: SocketAddr, config: &Arc<ClientConfig>) -> io::Result<Client> {
        let timeout_ms = 2 * PATIENCE.as_millis() as i32;
        let request = ConnectRequest { timeout_ms, ..Default::default() };
        Client::handshake_on(Connection::open_tls(address, config)?, &request)
    }

    /// Succeeds with any answer, even one that says that the session has expired.
    pub fn handshake(address: SocketAddr, request: &ConnectRequest) -> io::Result<Client> {
        Client::handshake_on(Connection::open(address)?, request)
    }

    pub fn handshake_on(mut connection: Connection, hello: &ConnectRequest) -> io::Result<Client> {
        let (mut wire, mut frame) = (wire::Client::default(), Vec::new());
        (wire.session.session, wire.last_zxid) = (hello.session, hello.last_zxid_seen);
        hello.encode_frame(&mut frame);
        connection.send(&frame)?;
        wire.receive(&connection.receive()?).expect("a connect reply");
        Ok(Client { connection, wire, events: Vec::new() })
    }

    /// The handshake that carries on this session.
    pub fn resume_request(&self) -> ConnectRequest<'_> {
        self.wire.handshake(self.session.timeout_ms)
    }

    /// This session on a second connection. The first is left as it is.
    pub fn resume(&self, address: SocketAddr) -> io::Result<Client> {
        Client::handshake(address, &self.resume_request())
    }

    pub fn id(&self) -> SessionId {
        self.session.session
    }

    /// Whether the handshake was answered with "expired".
    pub fn is_expired(&self) -> bool {
        self.id() == SessionId::NONE
    }
}

/// Requests.
impl Client {
    pub fn send(&mut self, request: &Request) -> io::Result<()> {
        self.send_all(std::slice::from_ref(request))
    }

    /// Sends the requests in one write.
    pub fn send_all(&mut self, requests: &[Request]) -> io::Result<()> {
        let mut frames = Vec::new();
        for request in requests {
            self.wire.send(request.opcode().code(), request, &mut frames);
        }
        self.connection.send(&frames)
    }

    /// Sends a request that need not make sense.
    pub fn send_raw(&mut self, opcode: i32, body: &[u8]) -> io::Result<()> {
        let mut frame = Vec::new();
        self.wire.send_raw(opcode, opcode, body, &mut frame);
        self.connection.send(&frame)
    }

    /// The reply to the oldest unanswered request.
    pub fn receive(&mut self) -> io::Result<Reply> {
        loop {
            if let Some(reply) = self.read_frame()? {
                return Ok(reply);
            }
        }
    }

    /// Takes the oldest notification, and waits for one if there is none.
    pub fn next_event(&mut self) -> io::Result<Event> {
        while self.events.is_empty() {
            assert!(self.read_frame()?.is_none(), "a reply came in place of an event");
        }
        Ok(self.events.remove(0))
    }

    fn read_frame(&mut self) -> io::Result<Option<Reply>> {
        let frame = self.connection.receive()?;
        match self.wire.receive(&frame).unwrap_or_else(|violation| panic!("{violation}")) {
            Incoming::Reply(opcode, wire::Reply { header, body, .. }) => {
                return Ok(Some(Reply { opcode, header, body: body.rest().to_vec() }));
            }
            Incoming::Event(zxid, WatchEvent { kind, path }) => {
                self.events.push(Event { kind, path: path.into_owned(), zxid })
            }
            other => panic!("{other:?} came that nothing had asked for"),
        }
        Ok(None)
    }

    pub fn call(&mut self, request: &Request) -> io::Result<Reply> {
        self.send(request)?;
        self.receive()
    }

    /// Makes a request that must succeed.
    #[track_caller]
    pub fn ok(&mut self, request: &Request) -> Reply {
        let reply = self.call(request).expect("a reply");
        assert_eq!(reply.error(), None, "{:?} failed", request.opcode());
        reply
    }

    /// Pipelines requests that must all succeed.
    #[track_caller]
    pub fn all_ok(&mut self, requests: &[Request]) -> Vec<Reply> {
        let mut replies = Vec::new();
        // In batches, as a server stops reading from a client that is not reading from it.
        for batch in requests.chunks(256) {
            self.send_all(batch).expect("an open connection");
            for request in batch {
                let reply = self.receive().expect("a reply");
                assert_eq!(reply.error(), None, "{:?} failed", request.opcode());
                replies.push(reply);
            }
        }
        replies
    }

    /// The error of a request that must be answered.
    #[track_caller]
    pub fn error(&mut self, request: &Request) -> Option<ErrorCode> {
        self.call(request).expect("a reply").error()
    }
}

/// The accessors panic on a reply that lacks what they ask for.
#[derive(Clone, Debug)]
pub struct Reply {
    /// That of the request.
    pub opcode: i32,
    pub header: ReplyHeader,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn error(&self) -> Option<ErrorCode> {
        (self.header.err != 0).then(|| ErrorCode::from_code(self.header.err).expect("a known code"))
    }

    /// The data or path that the body starts with. Null is empty.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        Reader::new(&self.body).buffer().expect("data or a path").unwrap_or_default()
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    /// The list that the body starts with, sorted.
    #[track_caller]
    pub fn names(&self) -> Vec<String> {
        let list = Reader::new(&self.body).list(Reader::text).expect("a list");
        let mut names: Vec<String> = list.into_iter().flatten().flatten().map(Into::into).collect();
        names.sort();
        names
    }

    /// The `Stat` that the body ends with.
    #[track_caller]
    pub fn stat(&self) -> Stat {
        let stat = self.body.last_chunk::<{ Stat::SIZE }>().expect("a Stat");
        Stat::decode(&mut Reader::new(stat)).expect("a Stat")
    }
}

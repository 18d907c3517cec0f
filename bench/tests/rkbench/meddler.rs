//! A proxy that makes a correct server misbehave towards the sessions of a load.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use ringkeeper_harness::Server;
use ringkeeper_protocol::{ConnectRequest, OpCode, Put, Reader, RequestHeader};

/// Another timeout tells a load's sessions from those that set up and clean up, which are spared.
pub const MARK: &str = "--session-timeout 29s";
const SPARED_TIMEOUT_MS: i32 = 30_000;

pub struct Reply<'a> {
    /// Absent for a notification.
    pub opcode: Option<OpCode>,
    /// Counts the replies and notifications of all connections.
    pub number: usize,
    /// The header and body.
    pub frame: &'a mut Vec<u8>,
    /// The body of this connection's latest reply to a create.
    pub created: &'a [u8],
}

#[derive(PartialEq)]
pub enum Fate {
    Deliver,
    Discard,
    Disconnect,
}

type Meddle = dyn Fn(Reply) -> Fate + Send + Sync;

pub fn meddle(server: &Server, with: impl Fn(Reply) -> Fate + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, server) = (listener.local_addr().unwrap(), server.address());
    let (with, count) = (Arc::new(with), Arc::new(AtomicUsize::new(0)));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (with, count) = (with.clone(), count.clone());
            thread::spawn(move || relay(&client, server, &*with, &count));
        }
    });
    address
}

fn relay(
    client: &TcpStream,
    server: SocketAddr,
    with: &Meddle,
    count: &AtomicUsize,
) -> io::Result<()> {
    let server = &TcpStream::connect(server)?;
    [client, server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let hello = read_frame(client)?;
    let marked =
        ConnectRequest::decode(&mut Reader::new(&hello)).unwrap().timeout_ms != SPARED_TIMEOUT_MS;
    write_frame(server, &hello)?;
    write_frame(client, &read_frame(server)?)?;

    let opcodes = Mutex::new(HashMap::new());
    let requests = || -> io::Result<()> {
        loop {
            let frame = read_frame(client)?;
            let RequestHeader { xid, opcode } =
                RequestHeader::decode(&mut Reader::new(&frame)).unwrap();
            opcodes.lock().unwrap().insert(xid, opcode);
            write_frame(server, &frame)?;
        }
    };
    let replies = || -> io::Result<()> {
        let mut created = Vec::new();
        loop {
            let mut frame = read_frame(server)?;
            let xid = Reader::new(&frame).int().unwrap();
            let opcode = opcodes.lock().unwrap().remove(&xid).and_then(OpCode::from_code);
            if opcode == Some(OpCode::Create) {
                created = frame[BODY..].to_vec();
            }
            let number = count.fetch_add(marked.into(), Ordering::Relaxed);
            let reply = Reply { opcode, number, frame: &mut frame, created: &created };
            match if marked { with(reply) } else { Fate::Deliver } {
                Fate::Deliver => write_frame(client, &frame)?,
                Fate::Discard => {}
                Fate::Disconnect => return Ok(()),
            }
        }
    };
    let hang_up = |_| [client, server].map(|stream| stream.shutdown(Shutdown::Both).is_ok());
    thread::scope(|scope| {
        scope.spawn(|| hang_up(requests()));
        hang_up(replies());
    });
    Ok(())
}

/// Where a reply's fields begin.
pub const ZXID: usize = 4;
pub const ERROR: usize = 12;
pub const BODY: usize = 16;

fn read_frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    use io::Read;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(mut stream: &TcpStream, frame: &[u8]) -> io::Result<()> {
    let mut bytes = Vec::new();
    bytes.put_buffer(Some(frame));
    stream.write_all(&bytes)
}

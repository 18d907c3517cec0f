//! A proxy that breaks the connection in the middle of writes.
//!
//! It loses the answer to the first successful write of each kind, and then loses requests and
//! answers at random. It ends the connection now with a close and now with a reset, which the
//! client reports differently.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const DELETE: i32 = 2;
const SET_DATA: i32 = 5;
const MULTI: i32 = 14;
const CREATE: i32 = 15;
/// So that every client gets on.
const MAX_BREAKS_IN_A_ROW: usize = 3;

pub struct Saboteur {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    random: fastrand::Rng,
    /// The opcode of each write in flight, by xid.
    writes: HashMap<i32, i32>,
    answers_lost: HashSet<i32>,
    breaks_in_a_row: usize,
}

fn int(frame: &[u8], offset: usize) -> i32 {
    i32::from_be_bytes(frame[offset..offset + 4].try_into().unwrap())
}

impl State {
    fn breaks(&mut self, one_in: u32) -> bool {
        let breaks = self.breaks_in_a_row < MAX_BREAKS_IN_A_ROW && self.random.u32(..one_in) == 0;
        self.breaks_in_a_row += usize::from(breaks);
        breaks
    }

    fn passes_request(&mut self, frame: &[u8]) -> bool {
        let (xid, opcode) = (int(frame, 0), int(frame, 4));
        if ![DELETE, SET_DATA, MULTI, CREATE].contains(&opcode) {
            return true;
        }
        self.writes.insert(xid, opcode);
        !self.breaks(8)
    }

    fn passes_answer(&mut self, frame: &[u8]) -> bool {
        let Some(opcode) = self.writes.remove(&int(frame, 0)) else { return true };
        let succeeded = int(frame, 12) == 0 && (opcode != MULTI || int(frame, 16) != -1);
        if (succeeded && self.answers_lost.insert(opcode)) || self.breaks(4) {
            return false;
        }
        self.breaks_in_a_row = 0;
        true
    }
}

impl Saboteur {
    pub async fn start(server: SocketAddr, seed: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let random = fastrand::Rng::with_seed(seed);
        let state = State {
            random,
            writes: HashMap::new(),
            answers_lost: HashSet::new(),
            breaks_in_a_row: 0,
        };
        let saboteur =
            Self { address: listener.local_addr().unwrap(), state: Arc::new(Mutex::new(state)) };
        let state = saboteur.state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, server, state.clone()));
            }
        });
        saboteur
    }

    /// Whether a write took effect and its client was not told.
    pub fn has_struck(&self) -> bool {
        !self.state.lock().unwrap().answers_lost.is_empty()
    }
}

async fn serve(
    mut client: TcpStream,
    server: SocketAddr,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        _ = relay(from_client, to_server, |frame| state.lock().unwrap().passes_request(frame)) => {}
        _ = relay(from_server, to_client, |frame| state.lock().unwrap().passes_answer(frame)) => {}
    }
    if state.lock().unwrap().random.bool() {
        client.set_zero_linger()?;
    }
    Ok(())
}

async fn relay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    passes: impl Fn(&[u8]) -> bool,
) -> io::Result<()> {
    let mut is_handshake = true;
    loop {
        let length = from.read_u32().await?;
        let mut frame = vec![0; length as usize];
        from.read_exact(&mut frame).await?;
        if !std::mem::take(&mut is_handshake) && !passes(&frame) {
            return Ok(());
        }
        to.write_all(&[&length.to_be_bytes()[..], &frame].concat()).await?;
    }
}

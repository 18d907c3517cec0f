//! A loopback TCP proxy that fails on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread;

use crate::Port;

/// What a [`Proxy`] does with traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Closes every connection, and each new one.
    Cut,
    /// Lets nothing through, not even a close. As with TCP over a dead link, what was sent arrives
    /// late if the flow opens again.
    Blackhole,
    /// Delivers requests and discards replies. Cut before opening again, as the stream has a gap.
    DropReplies,
}

/// The test's handle on it.
#[derive(Debug)]
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
}

/// What the proxy's threads wait on.
#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// How bytes may flow, and the sockets to cut.
#[derive(Debug)]
struct State {
    flow: Flow,
    sockets: Vec<Weak<TcpStream>>,
    dropped: bool,
}

impl Proxy {
    /// An open proxy in front of `target`.
    pub fn to(target: SocketAddr) -> Proxy {
        assert!(target.ip().is_loopback(), "tests stay on loopback");
        let port = Port::reserve();
        // A child between fork and exec may still hold the socket that probed the port.
        let listener =
            crate::wait_for("the proxy's port", || TcpListener::bind(port.address()).ok());
        let state = Mutex::new(State { flow: Flow::Open, sockets: Vec::new(), dropped: false });
        let shared = Arc::new(Shared { state, changed: Condvar::new() });
        let acceptor = Arc::clone(&shared);
        thread::spawn(move || acceptor.accept(&listener, target));
        Proxy { port, shared }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn set(&self, flow: Flow) {
        let mut state = self.shared.state();
        state.flow = flow;
        if flow == Flow::Cut {
            state.sockets.drain(..).filter_map(|socket| socket.upgrade()).for_each(|s| close(&s));
        }
        self.shared.changed.notify_all();
    }

    /// Closes the present connections and lets new ones through.
    pub fn reset(&self) {
        self.set(Flow::Cut);
        self.set(Flow::Open);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().dropped = true;
        self.set(Flow::Cut);
        // Wakes the thread that is accepting, so that it ends.
        let _ = TcpStream::connect(self.address());
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the lock")
    }

    fn accept(self: Arc<Self>, listener: &TcpListener, target: SocketAddr) {
        for client in listener.incoming().flatten() {
            let mut state = self.state();
            if state.dropped {
                return;
            }
            if state.flow == Flow::Cut {
                continue;
            }
            let Ok(server) = TcpStream::connect(target) else { continue };
            let (client, server) = (Arc::new(client), Arc::new(server));
            for (from, to, replies) in [(&client, &server, false), (&server, &client, true)] {
                let _ = to.set_nodelay(true);
                state.sockets.push(Arc::downgrade(from));
                let (shared, from, to) = (Arc::clone(&self), Arc::clone(from), Arc::clone(to));
                thread::spawn(move || shared.pump(&from, &to, replies));
            }
        }
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, replies: bool) {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            let state = self.changed.wait_while(self.state(), |s| s.flow == Flow::Blackhole);
            let flow = state.expect("no panic holds the lock").flow;
            let discard = replies && flow == Flow::DropReplies;
            if count == 0 || (!discard && to.write_all(&buffer[..count]).is_err()) {
                return close(to);
            }
        }
    }
}

fn close(socket: &TcpStream) {
    // Fails only if the other end has closed first.
    let _ = socket.shutdown(Shutdown::Both);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::PATIENCE;

    fn linked() -> (Proxy, TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::to(listener.local_addr().unwrap());
        let client = TcpStream::connect(proxy.address()).unwrap();
        (proxy, client, listener.accept().unwrap().0)
    }

    /// The next byte, an empty list at the end of the stream, or none on silence.
    fn next(mut socket: &TcpStream, limit: Duration) -> Option<Vec<u8>> {
        socket.set_read_timeout(Some(limit)).unwrap();
        let mut byte = [0];
        socket.read(&mut byte).ok().map(|count| byte[..count].to_vec())
    }

    #[test]
    fn a_blackhole_holds_data_and_closes_until_it_opens() {
        let (proxy, mut client, server) = linked();
        proxy.set(Flow::Blackhole);
        client.write_all(b"x").unwrap();
        drop(client);
        assert_eq!(next(&server, Duration::from_millis(100)), None);
        proxy.set(Flow::Open);
        assert_eq!(next(&server, PATIENCE), Some(b"x".to_vec()));
        assert_eq!(next(&server, PATIENCE), Some(Vec::new()));
    }

    #[test]
    fn dropping_replies_still_delivers_requests_and_a_cut_closes_both_ends() {
        let (proxy, mut client, mut server) = linked();
        proxy.set(Flow::DropReplies);
        client.write_all(b"x").unwrap();
        assert_eq!(next(&server, PATIENCE), Some(b"x".to_vec()));
        server.write_all(b"y").unwrap();
        assert_eq!(next(&client, Duration::from_millis(100)), None);
        proxy.set(Flow::Cut);
        assert_eq!(next(&client, PATIENCE), Some(Vec::new()));
        assert_eq!(next(&server, PATIENCE), Some(Vec::new()));
    }
}

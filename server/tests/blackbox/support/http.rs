//! Requests to the admin and metrics ports, written by hand so that odd ones can be sent too.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use ringkeeper_harness::{PATIENCE, Server};
use serde_json::Value;

pub const PROMETHEUS: &str = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("JSON")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// The address in the line of the log that has `words`.
pub fn address_in_log(server: &Server, words: &str) -> SocketAddr {
    let line = server.wait_for_log(&[words, "http://"]);
    line.split('/').nth(2).unwrap().parse().unwrap()
}

/// Each of `headers` is a whole line.
pub fn get(address: SocketAddr, path: &str, headers: &[&str]) -> Answer {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let request = format!("GET {path} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").expect("a whole head");
    let (body, head) = (bytes.split_off(end + 4), String::from_utf8(bytes).unwrap());
    Answer { status: head[9..12].parse().unwrap(), head, body }
}

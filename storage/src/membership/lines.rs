//! `server.N` lines, in a configuration file or a reconfig request.

use super::{Endpoint, Member, MemberId};

pub const ANY_HOST: &str = "0.0.0.0";
const SHAPE: &str = "write host:quorumPort:electionPort[:observer][;[clientHost:]clientPort]";
const MAX_HOST_LEN: usize = 253;

/// Parses `server.N` and its value. An error says what is wrong and what to write.
pub fn parse(key: &str, value: &str) -> Result<Member, String> {
    let number = key.split_once('.').map_or(key, |(_, number)| number).trim();
    let id = number.parse().map_err(|_| format!("{number:?} is not a server id from 0 to 255"))?;
    if value.contains('|') {
        return Err("multiAddress is not supported; give one address, or a host name".into());
    }
    let (peer, client) = value.split_once(';').map_or((value, ""), |parts| parts);
    let (host, rest) = split_host(peer)?;
    let parts: Vec<_> = rest.split(':').map(str::trim).collect();
    let (quorum_port, election_port, role) = match parts[..] {
        [quorum, election] => (quorum, election, "participant".into()),
        [quorum, election, role] => (quorum, election, role.to_ascii_lowercase()),
        _ => return Err(format!("{value:?} lacks a port or has too many parts; {SHAPE}")),
    };
    if role != "participant" && role != "observer" {
        return Err(format!("{role:?} is neither participant nor observer"));
    }
    Ok(Member {
        id: MemberId(id),
        peer: Endpoint { host, port: parse_port(quorum_port)? },
        election_port: parse_port(election_port)?,
        is_observer: role == "observer",
        client: (!client.trim().is_empty()).then(|| parse_client(client)).transpose()?,
    })
}

/// Refuses a member that shares its id or its quorum address with one of `others`.
pub fn check_clash(member: &Member, others: &[Member]) -> Result<(), String> {
    match others.iter().find(|other| other.id == member.id || other.peer == member.peer) {
        Some(other) => Err(format!("it clashes with {other}; give each its own id and port")),
        None => Ok(()),
    }
}

fn parse_client(text: &str) -> Result<Endpoint, String> {
    let (host, port) = if text.contains(':') { split_host(text)? } else { (ANY_HOST.into(), text) };
    Ok(Endpoint { host, port: parse_port(port)? })
}

/// The host goes into `/zookeeper/config`, which clients parse, so only plain ones pass.
fn split_host(text: &str) -> Result<(String, &str), String> {
    let parts = match text.trim().strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => text.split_once(':'),
    };
    let (host, rest) = parts.ok_or_else(|| format!("{text:?} has no port; {SHAPE}"))?;
    let host = host.trim();
    let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c));
    if host.is_empty() || host.len() > MAX_HOST_LEN || !is_plain {
        return Err(format!("{host:?} is not a host name or address; {SHAPE}"));
    }
    Ok((host.into(), rest))
}

fn parse_port(text: &str) -> Result<u16, String> {
    text.trim().parse().map_err(|_| format!("{:?} is not a port; {SHAPE}", text.trim()))
}

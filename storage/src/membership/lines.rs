//! `server.N` lines, in a configuration file or a reconfig request.

use super::{Endpoint, Member, MemberId};

pub const ANY_HOST: &str = "0.0.0.0";
const SHAPE: &str = "write host:quorumPort:electionPort[:observer][;[clientHost:]clientPort]";
const MAX_HOST_LEN: usize = 253;

/// Parses `server.N` and its value. An error says what is wrong and what to write.
pub fn parse(key: &str, value: &str) -> Result<Member, String> {
    let number = key.split_once('.').map_or(key, |(_, number)| number).trim();
    let id = parse_id(number).ok_or_else(|| format!("{number:?} is not a server id from 0 up"))?;
    let (peers, client) = value.split_once(';').map_or((value, ""), |parts| parts);
    // Of several addresses only the first is used, but any may carry the role.
    let (peer, others) = peers.split_once('|').unwrap_or((peers, ""));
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
        id,
        peer: Endpoint { host, port: parse_port(quorum_port)? },
        election_port: parse_port(election_port)?,
        is_observer: role == "observer" || others.to_ascii_lowercase().contains(":observer"),
        client: (!client.trim().is_empty()).then(|| parse_client(client)).transpose()?,
    })
}

/// ZooKeeper's ids are Java's longs.
pub fn parse_id(text: &str) -> Option<MemberId> {
    text.parse::<i64>().ok()?.try_into().ok().map(MemberId)
}

/// Reads the text of `/zookeeper/config`: its version, and its members in order of id.
pub fn parse_all(text: &str) -> Result<(i64, Vec<Member>), String> {
    let (mut version, mut members) = (0, Vec::new());
    for (key, value) in text.lines().filter_map(|line| line.trim().split_once('=')) {
        if key.starts_with("server.") {
            members.push(parse(key, value)?);
        } else if key == "version" {
            version =
                i64::from_str_radix(value, 16).map_err(|_| format!("{value:?} is no version"))?;
        }
    }
    members.sort_by_key(|member| member.id);
    Ok((version, members))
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

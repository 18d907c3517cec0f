//! The ensemble's membership.

use ringkeeper_recipes::zk::{EnsembleUpdate, Stat};
use serde_json::json;

use super::Command;
use super::arguments::Arguments;
use crate::failure::{At, Failure, Outcome};
use crate::options::read_properties;
use crate::output::Reply;
use crate::shell::Shell;
use crate::shell::watches::Kind;

const CONFIG_NODE: &str = "/zookeeper/config";

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "config [-c] [-w] [-s]",
        options: "c w s",
        operands: 0..=0,
        about: "Print the ensemble's membership\n\
                -c prints only its version and connect string, -w watches it, and -s adds the stat block.",
        examples: &["config", "config -c"],
        run: |shell, arguments| Box::pin(config(shell, arguments)),
    },
    Command {
        usage: "reconfig [-s] [-v version] [-add servers] [-remove ids] | [-members servers] | [-file path]",
        options: "s v: add: remove: members: file:",
        operands: 0..=0,
        about: "Change the ensemble's membership\n\
                Servers and ids are comma lists. -members and -file replace the whole membership.\n\
                -v fails unless the membership has that version, in hex.",
        examples: &["reconfig -add server.4=10.0.0.4:2888:3888;2181", "reconfig -remove 3"],
        run: |shell, arguments| Box::pin(reconfig(shell, arguments)),
    },
];

/// A `server.N=` line of the membership.
pub struct Member {
    pub id: String,
    peer_host: String,
    /// Missing if the server has its client port in a key of its own.
    client: Option<String>,
}

impl Member {
    pub fn all(config: &str) -> Vec<Self> {
        let parse = |line: &str| {
            let (id, addresses) = line.strip_prefix("server.")?.split_once('=')?;
            let host_end = addresses
                .find(']')
                .filter(|_| addresses.starts_with('['))
                .map(|bracket| bracket + 1);
            let peer_host = addresses[..host_end.or(addresses.find(':'))?].to_owned();
            Some(Self {
                id: id.to_owned(),
                peer_host,
                client: addresses.split_once(';').map(|(_, client)| client.to_owned()),
            })
        };
        config.lines().filter_map(parse).collect()
    }

    /// Where to reach its client port. One that listens everywhere does so at its peer address too.
    pub fn client_address(&self) -> Option<String> {
        let (host, port) = self.client.as_ref()?.rsplit_once(':')?;
        let is_wildcard = host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified());
        Some(format!("{}:{port}", if is_wildcard { &self.peer_host } else { host }))
    }
}

fn config_reply(heading: &str, data: &[u8], stat: &Stat, arguments: &Arguments) -> Reply {
    let text = String::from_utf8_lossy(data);
    let version = text.lines().find_map(|line| line.strip_prefix("version=")).unwrap_or_default();
    let clients: Vec<_> =
        Member::all(&text).into_iter().filter_map(|member| member.client).collect();
    let shown = if arguments.has("c") {
        format!("{version} {}", clients.join(","))
    } else {
        format!("{heading}{text}")
    };
    Reply::new(json!({ "config": text, "version": version, "clients": clients }))
        .line(shown)
        .stat(stat, arguments.has("s"))
}

async fn config(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let client = shell.client().await?;
    let (data, stat) = if arguments.has("w") {
        let (data, stat, watcher) = client.get_and_watch_config().await.at(CONFIG_NODE)?;
        shell.watches.add_once(Kind::Data, CONFIG_NODE, watcher);
        (data, stat)
    } else {
        client.get_config().await.at(CONFIG_NODE)?
    };
    Ok(config_reply("", &data, &stat, arguments))
}

fn members_in_file(path: &str) -> Outcome<Vec<String>> {
    let properties = read_properties(path)?.into_iter().filter(|(key, _)| key != "version");
    let member = |(key, value): (String, String)| match key.split_once('.') {
        Some(("server" | "group" | "weight", _)) => Ok(format!("{key}={value}")),
        _ => Err(Failure::new(format!(
            "{path} has the key {key}; a membership file holds server.N lines"
        ))),
    };
    properties.map(member).collect()
}

async fn reconfig(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let version = arguments
        .value("v")
        .map(|hex| i64::from_str_radix(hex.trim_start_matches("0x"), 16))
        .transpose();
    let version =
        version.map_err(|_| Failure::new("-v takes the version that config prints, in hex"))?;
    let lists =
        |option| Vec::from_iter(arguments.values(option).into_iter().map(str::to_lowercase));
    let (joining, leaving) = (lists("add"), lists("remove"));
    let incremental = arguments.has("add") || arguments.has("remove");
    let members = match (incremental, arguments.has("members"), arguments.value("file")) {
        (true, false, None) | (false, true, None) => lists("members"),
        (false, false, Some(path)) => members_in_file(path)?,
        _ => return Err(arguments.misuse()),
    };
    let [joinings, leavings, ensemble] =
        [&joining, &leaving, &members].map(|list| list.iter().map(String::as_str));
    let update = if incremental {
        EnsembleUpdate::Incremental { joinings, leavings }
    } else {
        EnsembleUpdate::New { ensemble }
    };
    let (data, stat) = shell.client().await?.update_ensemble(update, version).await.at("")?;
    Ok(config_reply("Committed new configuration:\n", &data, &stat, arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_members_client_port() {
        let config = "server.1=zk1:2888:3888:participant;0.0.0.0:2181\n\
                      server.2=[::1]:2888:3888:observer;[0:0:0:0:0:0:0:0]:2182\n\
                      server.3=zk3:2888:3888:participant;front:2183\n\
                      server.4=zk4:2888:3888:participant\n\
                      version=100000000";
        let addresses: Vec<_> = Member::all(config).iter().map(Member::client_address).collect();
        assert_eq!(
            addresses,
            [Some("zk1:2181".into()), Some("[::1]:2182".into()), Some("front:2183".into()), None]
        );
    }
}

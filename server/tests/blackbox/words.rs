//! Four-letter words, in the forms that clients and monitors parse.

use regex_lite::Regex;
use ringkeeper_harness::{Client, Connection, Server, Setup, op, wait_until};
use ringkeeper_protocol::{OpCode, Request};

use crate::support::{crowd, setup};

with_one_and_four_shards![
    the_summaries_have_zookeepers_layout,
    connections_of_every_shard_are_listed,
    the_metrics_follow_the_tree,
    watches_are_reported_by_session_and_by_path,
    statistics_can_be_reset,
];

/// The date is in the form of ZooKeeper 3.6, the only one that go-zookeeper parses.
const VERSION: &str = r"3\.9\.5-[A-Za-z0-9.-]+, built on \d\d/\d\d/\d{4} \d\d:\d\d UTC";

#[track_caller]
fn assert_answers(server: &Server, word: &str, pattern: &str) {
    let answer = server.four_letter_word(word);
    assert!(Regex::new(pattern).unwrap().is_match(&answer), "{word} lacks {pattern}:\n{answer}");
}

/// A shard may add to a counter a moment after it has replied.
#[track_caller]
fn assert_metric(server: &Server, key: &str, value: usize) {
    wait_until(&format!("{key} to be {value}"), || server.metric(key) == Some(value.to_string()));
}

fn number(server: &Server, key: &str) -> f64 {
    server.metric(key).unwrap_or_else(|| panic!("mntr has no {key}")).parse().unwrap()
}

#[test]
fn only_listed_words_are_answered() {
    let mut server = setup().unset("4lw.commands.whitelist").standalone();
    let refusal = |word| format!("{word} is not executed because it is not in the whitelist.\n");
    assert_eq!(server.four_letter_word("ruok"), refusal("ruok"));

    server.set("4lw.commands.whitelist", "ruok, isro");
    server.restart();
    assert_eq!(server.four_letter_word("ruok"), "imok");
    assert_eq!(server.four_letter_word("isro"), "rw");
    assert_eq!(server.four_letter_word("mntr"), refusal("mntr"));

    let mut connection = Connection::open(server.address()).unwrap();
    connection.send(b"what").unwrap();
    assert_eq!(connection.until_closed(), b"");
}

#[test]
fn a_word_may_be_split_or_followed_by_a_newline() {
    let server = setup().standalone();
    assert_eq!(server.four_letter_word("ruok\n"), "imok");
    let mut connection = Connection::open(server.address()).unwrap();
    connection.send(b"ru").unwrap();
    server.client();
    connection.send(b"ok").unwrap();
    // As `echo ruok | nc` does.
    connection.socket().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(connection.until_closed(), b"imok");
}

#[test]
fn the_settings_and_surroundings_are_shown() {
    let server = setup().standalone();
    server.client().ok(&op::create("/n", b""));
    let (port, dir) = (server.address().port(), server.data_dir().display().to_string());
    let conf = format!(
        "^clientPort={port}\nsecureClientPort=-1\ndataDir={dir}/.+\ndataDirSize=\\d+\n\
         dataLogDir={dir}/.+\ndataLogSize=[1-9]\\d*\ntickTime=500\nmaxClientCnxns=0\n\
         minSessionTimeout=200\nmaxSessionTimeout=120000\nclientPortListenBacklog=-?\\d+\n\
         serverId=0\n"
    );
    assert_answers(&server, "conf", &conf);
    assert_answers(&server, "envi", &format!("^Environment:\nzookeeper.version={VERSION}\n"));
    assert_answers(&server, "dirs", "^datadir_size: \\d+\nlogdir_size: [1-9]\\d*\n$");
    assert_answers(&server, "gtmk", "^306$");
}

fn the_summaries_have_zookeepers_layout(setup: Setup) {
    let server = setup.standalone();
    let mut client = server.client();
    client.ok(&op::create("/n", b""));
    let version = format!("^Zookeeper version: {VERSION}\n");
    let clients = r"Clients:\n( /127\.0\.0\.1:\d+\[\d\]\(queued=\d+,recved=\d+,sent=\d+\)\n){2,}\n";
    let counters = "Latency min/avg/max: \\d+/\\d+\\.\\d+/\\d+\nReceived: \\d+\nSent: \\d+\n\
        Connections: \\d+\nOutstanding: \\d+\nZxid: 0x2\nMode: standalone\nNode count: 6\n$";
    assert_answers(&server, "srvr", &format!("{version}{counters}"));
    assert_answers(&server, "stat", &format!("{version}{clients}{counters}"));
    let metrics = format!("^zk_version\t{VERSION}\nzk_server_state\tstandalone\n(zk_.+\t.+\n)+$");
    assert_answers(&server, "mntr", &metrics);
}

fn connections_of_every_shard_are_listed(setup: Setup) {
    let server = setup.standalone();
    for (index, client) in crowd(&server).iter_mut().enumerate() {
        client.all_ok(&[op::ephemeral(&format!("/{index}")), op::children("/")]);
        let (address, id) = (client.connection.socket().local_addr().unwrap(), client.id());
        let line = format!(
            "(?m)^ /{address}\\[1\\]\\(queued=0,recved=3,sent=3,sid={id},lop=GETC,est=\\d{{13}},\
             to=120000,lcxid=0x2,lzxid={},lresp=\\d+,llat=\\d+,minlat=\\d+,avglat=\\d+,\
             maxlat=\\d+\\)$",
            client.last_zxid
        );
        let line = Regex::new(&line).unwrap();
        wait_until(line.as_str(), || line.is_match(&server.four_letter_word("cons")));
        assert_answers(&server, "dump", &format!("(?s)^SessionTracker dump:.*{id}:\n\t/{index}\n"));
    }
    assert_answers(&server, "cons", "\\)\n\n$");
}

fn the_metrics_follow_the_tree(setup: Setup) {
    let server = setup.standalone();
    let empty = number(&server, "zk_approximate_data_size") as usize;
    let mut clients = crowd(&server);
    for (index, client) in clients.iter_mut().enumerate() {
        let path = format!("/{index}");
        let watch_children = op::read(OpCode::GetChildren, &path, true);
        let fill = op::set(&path, &[0; 100]);
        client.all_ok(&[op::ephemeral(&path), fill, op::watch(&path), watch_children]);
    }
    assert!(number(&server, "zk_open_file_descriptor_count") > 8.0);
    while let Some(mut client) = clients.pop() {
        let count = clients.len() + 1;
        assert_metric(&server, "zk_znode_count", 5 + count);
        assert_metric(&server, "zk_ephemerals_count", count);
        assert_metric(&server, "zk_global_sessions", count);
        assert_metric(&server, "zk_watch_count", 2 * count);
        assert_metric(&server, "zk_num_alive_connections", count + 1);
        assert_metric(&server, "zk_approximate_data_size", empty + 102 * count);
        client.ok(&Request::CloseSession);
    }
    assert_metric(&server, "zk_outstanding_requests", 0);
    assert!(number(&server, "zk_packets_received") >= 48.0);
    assert!(number(&server, "zk_packets_sent") >= 48.0);
    assert!(number(&server, "zk_min_latency") <= number(&server, "zk_avg_latency"));
    assert!(number(&server, "zk_avg_latency") <= number(&server, "zk_max_latency") + 1.0);
    assert!(number(&server, "zk_max_file_descriptor_count") >= 256.0);
    assert!(number(&server, "zk_uptime") > 0.0);
}

fn watches_are_reported_by_session_and_by_path(setup: Setup) {
    let server = setup.standalone();
    let mut clients = crowd(&server);
    for client in &mut clients {
        client.all_ok(&[op::watch("/zookeeper"), op::read(OpCode::GetChildren, "/", true)]);
    }
    assert_eq!(
        server.four_letter_word("wchs"),
        "8 connections watching 1 paths\nTotal watches:8\n"
    );
    assert_answers(&server, "wchc", "^(0x[0-9a-f]+\n\t/zookeeper\n){8}\n$");
    assert_answers(&server, "wchp", "^/zookeeper\n(\t0x[0-9a-f]+\n){8}\n$");
    for id in clients.iter().map(Client::id) {
        assert_answers(&server, "wchc", &id.to_string());
        assert_answers(&server, "wchp", &id.to_string());
    }
}

fn statistics_can_be_reset(setup: Setup) {
    let server = setup.standalone();
    let mut clients = crowd(&server);
    for client in &mut clients {
        client.all_ok(&vec![op::exists("/"); 100]);
    }
    assert!(number(&server, "zk_packets_received") >= 800.0);
    assert_eq!(server.four_letter_word("srst"), "Server stats reset.\n");
    assert!(number(&server, "zk_packets_received") < 100.0);

    assert_answers(&server, "cons", "recved=101");
    assert_eq!(server.four_letter_word("crst"), "Connection stats reset.\n");
    assert!(!server.four_letter_word("cons").contains("recved=101"));
}

//! `zoo.cfg`, its dynamic file and `myid`, as operators write them.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use ringkeeper::config::{Config, Properties, Rewrite};
use ringkeeper_harness::{Program, Setup};
use ringkeeper_storage::command::Switches;
use tempfile::TempDir;

/// Two lines, so that what a test adds begins on line 3.
const MINIMAL: &str = "dataDir=DIR\nclientPort=2181\n";
const SERVERS: &str = "server.1=zk1:2888:3888\nserver.2=zk2:2888:3888\n";

const PRODUCTION: &str = r"# Managed by Ansible
tickTime=2000
initLimit = 10
syncLimit: 5
dataDir=DIR
dataLogDir=/mnt/fast/txlog

! the port at which the clients will connect
clientPort=2181
maxClientCnxns=0
maxSessionTimeout=60000
minSessionTimeout=-1
autopurge.snapRetainCount=5
autopurge.purgeInterval=1
snapCount=50000
preAllocSize=131072
4lw.commands.whitelist=stat, ruok, \
    conf, MNTR
admin.enableServer=false
admin.serverPort=8080
leaderServes=yes
electionAlg=3
quorumListenOnAllIPs=true
zookeeper.extendedTypesEnabled=true
jute.maxbuffer=0x400000
serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
sslQuorum=false
ssl.keyStore.type=JKS
server.1=zk-0.zk.example:2888:3888
server.2=10.0.0.2\:2888\:3888\:participant;2181
server.10=[2001:db8::1]:2888:3888:observer;[::]:2182
";

/// A directory with these files, in which `DIR` stands for its own path.
fn directory(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text.replace("DIR", dir.path().to_str().unwrap()))
            .unwrap();
    }
    dir
}

/// The configuration or its error, and the warnings, with `DIR` for the directory.
fn read(dir: &Path) -> (Result<Config, String>, String) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let writer = Arc::new(log.reopen().unwrap());
    let logger = tracing_subscriber::fmt().without_time().with_target(false).with_writer(writer);
    let config = tracing::subscriber::with_default(logger.finish(), || {
        Properties::load(&dir.join("zoo.cfg")).and_then(Config::from_properties)
    });
    let plain = |text: String| text.replace(dir.to_str().unwrap(), "DIR");
    (config.map_err(|error| plain(error.to_string())), plain(fs::read_to_string(log).unwrap()))
}

fn parse(text: &str) -> Result<Config, String> {
    let myid = if text.contains("server.2") { "2\n" } else { "1\n" };
    read(directory(&[("zoo.cfg", text), ("myid", myid)]).path()).0
}

fn with(lines: &str) -> Config {
    parse(&format!("{MINIMAL}{lines}")).unwrap()
}

fn server_lines(config: &Config) -> Vec<String> {
    config.ensemble.as_ref().unwrap().members.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_error(outcome: Result<Config, String>, start: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("accepted, in place of: {start}"));
    assert!(error.starts_with(start), "{error}\ndoes not start with\n{start}");
}

#[test]
fn a_production_file_is_read_without_a_warning() {
    let dir = directory(&[("zoo.cfg", PRODUCTION), ("myid", "2\n")]);
    let (config, warnings) = read(dir.path());
    let config = config.unwrap();
    assert_eq!(warnings, "");
    assert_eq!((&*config.data_dir, &*config.log_dir), (dir.path(), "/mnt/fast/txlog".as_ref()));
    assert_eq!((config.client_host.as_deref(), config.client_port), (None, Some(2181)));
    assert_eq!(config.max_connections_per_address, 0);
    assert_eq!(config.allowed_words, ["stat", "ruok", "conf", "mntr"]);
    let (clients, storage) = (&config.clients, &config.storage);
    assert_eq!((clients.min_timeout_ms, clients.max_timeout_ms), (4000, 60_000));
    assert_eq!((clients.max_frame_bytes, clients.switches), (4 << 20, Switches::TTL_NODES));
    assert_eq!((storage.retained_snapshots, storage.snapshot_changes), (Some(5), 50_000));
    assert_eq!(storage.segment_bytes, 128 << 20);
    let ensemble = config.ensemble.as_ref().unwrap();
    assert_eq!((ensemble.me.0, ensemble.init_limit, ensemble.sync_limit), (2, 10, 5));
    assert!(ensemble.listen_on_all);
    let expected = [
        "server.1=zk-0.zk.example:2888:3888:participant",
        "server.2=10.0.0.2:2888:3888:participant;0.0.0.0:2181",
        "server.10=[2001:db8::1]:2888:3888:observer;[::]:2182",
    ];
    assert_eq!(server_lines(&config), expected);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let dir = directory(&[("zoo.cfg", PRODUCTION), ("myid", "2")]);
    let (path, clean) = (dir.path().join("zoo.cfg"), format!("{:?}", read(dir.path())));
    let text = fs::read_to_string(&path).unwrap();
    let variants = [
        text.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{text}").into(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.trim_end().into(),
        text.replace('\n', " \t\n\n  ").replace("\\ \t\n\n", "\\\n").into(),
        text.replace("dataDir", "DATADIR").replace("server.", "Server.").into(),
        format!("tickTime=1\n{text}").into(),
    ];
    for (number, variant) in variants.into_iter().enumerate() {
        fs::write(&path, variant).unwrap();
        assert_eq!(format!("{:?}", read(dir.path())), clean, "variant {number}");
    }
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let config = with("");
    let Config { clients, storage, reaper, .. } = &config;
    assert!(config.ensemble.is_none() && config.log_dir == config.data_dir);
    assert_eq!(
        (config.tick_ms, clients.min_timeout_ms, clients.max_timeout_ms),
        (3000, 6000, 60_000)
    );
    assert_eq!((config.max_connections_per_address, config.max_connections), (60, 0));
    assert_eq!((clients.max_frame_bytes, clients.outstanding_limit), (1_048_575, 32_768));
    assert_eq!(clients.switches, Switches::default());
    assert_eq!((storage.snapshot_changes, storage.snapshot_log_bytes), (100_000, 4 << 30));
    assert_eq!((storage.segment_bytes, storage.retained_snapshots), (64 << 20, Some(3)));
    assert_eq!((reaper.interval.as_secs(), reaper.max_per_minute), (60, 10_000));
    assert_eq!(with(SERVERS).ensemble.unwrap().election_timeout, Duration::from_millis(300));
}

#[test]
fn values_keep_the_special_meanings_that_zookeeper_gives_them() {
    assert_eq!(with("autopurge.purgeInterval=0").storage.retained_snapshots, None);
    assert_eq!(with("autopurge.snapRetainCount=1").storage.retained_snapshots, Some(3));
    assert_eq!(with("snapSizeLimitInKb=-1").storage.snapshot_log_bytes, u64::MAX);
    assert_eq!(with("skipACL=yes").clients.switches, Switches::SKIP_ACL);
    assert_eq!(with("skipACL=true").clients.switches, Switches::default());
    assert!(with("server.1=zk1:2888:3888").ensemble.is_none());
    assert!(with("server.2=zk2:2888:3888\nstandaloneEnabled=false").ensemble.is_some());
}

#[test]
fn what_zookeeper_starts_with_is_accepted() {
    assert_eq!(with("jute.maxbuffer=104857600").clients.max_frame_bytes, 64 << 20);
    assert_eq!(with("jute.maxbuffer=10M").clients.max_frame_bytes, 1_048_575);
    assert_eq!(with("maxClientCnxns=-1").max_connections_per_address, 0);
    assert_eq!(with("autopurge.purgeInterval=-1").storage.retained_snapshots, None);
    assert_eq!(with("admin.serverPort=").http.admin.unwrap().port, None);
    assert_eq!(with("extendedTypesEnabled=1\nskipACL=1").clients.switches, Switches::default());
    let lines = "server.2=a:1:2|b:1:2\nserver.1001=c:1:2|d:1:2:observer\nmultiAddress.enabled=true";
    assert_eq!(
        server_lines(&with(lines)),
        ["server.2=a:1:2:participant", "server.1001=c:1:2:observer"]
    );
    let any_int = "maxClientCnxns initLimit syncLimit clientPortListenBacklog minSessionTimeout \
                   autopurge.snapRetainCount autopurge.purgeInterval";
    for key in any_int.split(' ') {
        ["0", "-7", "+9"].iter().for_each(|value| _ = with(&format!("{key}={value}")));
    }
    let any_text = "jute.maxbuffer maxCnxns globalOutstandingLimit snapCount preAllocSize forceSync \
                    snapSizeLimitInKb fsync.warningthresholdms znode.container.checkIntervalMs \
                    znode.container.maxPerMinute znode.container.maxNeverUsedIntervalMs skipACL \
                    admin.serverPort admin.idleTimeout electionPortBindRetry readonlymode.enabled";
    for key in any_text.split(' ') {
        ["", "0", "-7", "many"].iter().for_each(|value| _ = with(&format!("{key}={value}")));
    }
}

#[test]
fn groups_and_weights_pass_where_they_make_a_plain_majority() {
    let servers = format!("{MINIMAL}{SERVERS}server.3=zk3:1:2\nserver.4=zk4:1:2:observer\n");
    for (lines, is_plain) in [
        ("group.1=1:2:3\nweight.1=1\nweight.2=1\nweight.3=1", true),
        ("group.7=3:1:2\nweight.1=5\nweight.2=5\nweight.3=5\nweight.4=0", true),
        ("group.1=1\ngroup.2=2\ngroup.3=3\nweight.1=9", true),
        ("group.1=1:2:3\nweight.1=2", false),
        ("group.1=1:2", false),
        ("group.1=1:2\ngroup.2=3", false),
        ("group.1=1\ngroup.2=2\ngroup.3=3\nweight.3=0", false),
    ] {
        match parse(&format!("{servers}{lines}")) {
            Ok(_) => assert!(is_plain, "{lines}"),
            Err(error) => assert!(!is_plain && error.contains("only majority quorums"), "{error}"),
        }
    }
}

#[test]
fn a_rewrite_moves_the_list_to_a_dynamic_file_and_keeps_every_other_line() {
    let kept = "# Ours\r\ndataDir=DIR\r\n\r\n4lw.commands.whitelist=ruok, \\\r\n  srvr\r\n";
    let old = format!(
        "{kept}Server.1=zk1:\\\r\n  2888:3888\r\nclientPort=9\r\nserver.2=zk2:2888:3888\r\ngroup.1=1:2"
    );
    let dir = directory(&[("zoo.cfg", &old), ("myid", "2")]);
    let (config_file, text) = (dir.path().join("zoo.cfg"), |name| {
        fs::read_to_string(dir.path().join(name))
            .unwrap()
            .replace(dir.path().to_str().unwrap(), "DIR")
    });
    let lines = ["server.2=zk2:1:2:participant;0.0.0.0:7", "server.3=zk3:1:2:observer"];
    for version in [0x1_0000_0000, 0x1_0000_000a] {
        let (_, members) =
            ringkeeper_storage::membership::lines::parse_all(&lines.join("\n")).unwrap();
        let (config_file, me) = (config_file.clone(), members[0].id);
        Rewrite { config_file, me, version, members }.perform().unwrap();
        assert_eq!(
            text("zoo.cfg"),
            format!("{kept}dynamicConfigFile=DIR/zoo.cfg.dynamic.{version:x}\n")
        );
        let config = read(dir.path()).0.unwrap();
        assert_eq!(
            (server_lines(&config), config.client_port),
            (lines.map(String::from).into(), Some(7))
        );
        assert_eq!((config.ensemble.unwrap().version, text("zoo.cfg.bak")), (version, old.clone()));
    }
}

#[test]
fn the_client_address_comes_from_its_keys_or_the_servers_own_line() {
    let own = |client| format!("server.1=zk1:2888:3888;1\nserver.2=zk2:2888:3888;{client}");
    for (lines, host) in [
        ("clientPort=7\nclientPortAddress=[::1]".into(), Some("::1")),
        ("clientPort=7\nclientPortAddress=".into(), Some("127.0.0.1")),
        (own("7"), None),
        (own("zk2:7"), Some("zk2")),
        (own("0.0.0.0:7\nclientPortAddress=localhost"), Some("localhost")),
    ] {
        let config = parse(&format!("dataDir=DIR\n{lines}")).unwrap();
        assert_eq!((config.client_host.as_deref(), config.client_port), (host, Some(7)), "{lines}");
    }
}

#[test]
fn a_bad_line_is_named_by_its_key_and_number() {
    for (line, why) in [
        ("tickTime=2s", r#""2s" is not a whole number from 1 to 2147483647"#),
        ("tickTime=", r#""" is not a whole number"#),
        ("clientPort=65536", r#""65536" is not a whole number from 0 to 65535"#),
        ("cores=0", r#""0" is not a whole number from 1 to 1024"#),
        ("cores=2 # two", r#""2 # two" is not a whole number from 1 to 1024; a comment needs"#),
        ("initLimit=100,000", r#""100,000" is not a whole number"#),
        ("syncLimit=99999999999999999999", r#""99999999999999999999" is not a whole"#),
        ("sessionRequireClientSASLAuth=", r#""" is neither true nor false"#),
        ("maxClientCnxns=\\u001b[2J", r#""\u{1b}[2J" is not a whole number"#),
        ("reconfigEnabled=on", r#""on" is neither true nor false"#),
        ("sslQuorum=ture", r#""ture" is neither true nor false"#),
        ("server.a=zk:1:2", r#""a" is not a server id from 0 up"#),
        ("server.-1=zk:1:2", r#""-1" is not a server id"#),
        ("server.1.2=zk:1:2", r#""1.2" is not a server id"#),
        ("server.1=zk", r#""zk" has no port; write host:quorumPort:electionPort"#),
        ("server.1=zk:2888", r#""zk:2888" lacks a port"#),
        ("server.1=zk:1:2;http", r#""http" is not a port"#),
        ("server.1=zk:1:2:voter", r#""voter" is neither participant nor observer"#),
        ("server.1=${HOST}:1:2", r#""${HOST}" is not a host name or address"#),
        ("ssl.clientAuth=true", r#""true" is not need, want or none"#),
        ("ssl.ocsp=true", "OCSP is not spoken"),
        ("secureClientPortAddress=::1", "add secureClientPort too"),
        ("authProvider.1=com.example.Ldap", r#""com.example.Ldap" is not built in"#),
        ("serverCnxnFactory=com.example.Factory", "no Java class can be loaded"),
        ("requireClientAuthScheme=sasl", "it keeps nobody out"),
        ("audit.enabled=true", "unknown key; write audit.enable if"),
        ("clientPortAdress=127.0.0.1", "unknown key; write clientPortAddress if"),
        ("enforce.auth.enable=true", "unknown key; write enforce.auth.enabled if"),
        ("ssl.quorum=true", "unknown key; write sslQuorum if"),
        ("standaloneEnable=false", "unknown key; write standaloneEnabled if"),
        ("dynamicConfigFile=", "it is empty; name the file"),
        ("admin.allowedHosts=zk, zk:8080", r#""zk:8080" is not a host name"#),
        ("electionAlg=0", "members are elected by Raft"),
        ("quorum.auth.serverRequiresSasl=true", "unknown key; write quorum.auth.serverRequireSasl"),
    ] {
        let key = line.split_once('=').unwrap().0;
        assert_error(
            parse(&format!("{MINIMAL}{line}")),
            &format!("DIR/zoo.cfg, line 3: {key}: {why}"),
        );
    }
}

#[test]
fn lines_are_counted_across_comments_continuations_and_crlf() {
    let text = "# one\r\n\r\ndataDir=\\\r\n  DIR\r\nclientPort=x\r\n";
    assert_error(parse(text), "DIR/zoo.cfg, line 5: clientPort:");
}

#[test]
fn settings_that_are_missing_or_at_odds_are_named() {
    assert_error(parse("clientPort=1"), "DIR/zoo.cfg does not set dataDir; add a line");
    assert_error(parse("dataDir=DIR"), "DIR/zoo.cfg does not set clientPort; add a line");
    for (lines, start) in [
        ("maxSessionTimeout=5000", "minSessionTimeout (6000) is above maxSessionTimeout (5000)"),
        ("enforce.auth.enabled=true", "enforce.auth.enabled needs enforce.auth.schemes"),
        ("server.1=a:1:2:observer", "every server.N is an observer"),
        (
            "server.1=a:1:2\nserver.2=a:1:3",
            "DIR/zoo.cfg, line 4: server.2: it clashes with server.1",
        ),
        ("server.1=a:1:2\nserver.2=b:1:2;7", "clientPort is 2181, but this server's server.N line"),
        ("dataLogDir=C:\\users", "DIR/zoo.cfg is not a Java properties file"),
    ] {
        assert_error(parse(&format!("{MINIMAL}{lines}")), start);
    }
    assert_error(read(directory(&[]).path()).0, "cannot read DIR/zoo.cfg: No such file");
    assert_error(parse(&"#\n".repeat(600_000)), "DIR/zoo.cfg is over 1 MiB");
}

#[test]
fn a_line_that_will_not_do_what_it_seems_to_gets_a_warning() {
    for (lines, warning) in [
        ("snapCuont=5", "snapCuont: unknown key, ignored; the nearest known key is snapCount"),
        ("sever.3=zk3:1:2", "sever.3: unknown key, ignored; the nearest known key is server.N"),
        ("dataLogDir=/log # SSD", r#"dataLogDir: the value is all of "/log # SSD"; remove"#),
        ("dataLogDir='/log'", r#"dataLogDir: the value is all of "'/log'"; remove"#),
        (
            "snapCount=100,000",
            r#"snapCount: "100,000" is not a whole number from 1 to 4294967295; using the default"#,
        ),
        ("forceSync=no", "forceSync: has no effect: every write is flushed"),
        ("clientPortAddress=::1\nserver.1=a:1:2;a:2181", "clientPortAddress: has no effect"),
    ] {
        let (config, warnings) =
            read(directory(&[("zoo.cfg", &format!("{MINIMAL}{lines}"))]).path());
        config.unwrap();
        assert!(warnings.contains(&format!("DIR/zoo.cfg, line 3: {warning}")), "{warnings}");
    }
}

#[test]
fn servers_can_be_listed_in_a_dynamic_file() {
    let load = |extra: &str, dynamic: &str| {
        let main = format!("dataDir=DIR\ndynamicConfigFile=DIR/zoo.cfg.dynamic.100000000\n{extra}");
        let files = [("zoo.cfg", &*main), ("zoo.cfg.dynamic.100000000", dynamic), ("myid", "2")];
        read(directory(&files).path()).0
    };
    let lines = ["server.1=a:1:2:participant;0.0.0.0:3", "server.2=b:1:2:observer;b:4"];
    let config = load("", &lines.join("\n")).unwrap();
    assert_eq!(
        (server_lines(&config), config.client_port),
        (lines.map(String::from).into(), Some(4))
    );

    let dynamic = "DIR/zoo.cfg.dynamic.100000000, line 3:";
    assert_error(load("server.3=c:1:2", SERVERS), "DIR/zoo.cfg, line 3: server.3: move it into");
    for (line, why) in
        [("version=1", "version: only server.N"), ("weight.1=2", "weight.1: only majority")]
    {
        assert_error(
            load("clientPort=1", &format!("{SERVERS}{line}")),
            &format!("{dynamic} {why}"),
        );
    }
    assert_error(load("dynamicConfigFile=DIR/gone", ""), "cannot read DIR/gone");
    assert_error(
        load("clientPort=1", "# none yet\n"),
        "DIR/zoo.cfg.dynamic.100000000 lists no server",
    );
}

#[test]
fn a_member_whose_list_was_lost_does_not_start_standalone() {
    let load = |lines: &str, myid| {
        read(directory(&[("zoo.cfg", &format!("{MINIMAL}{lines}")), ("myid", myid)]).path()).0
    };
    assert_error(load("standaloneEnabled=false", "1"), "standaloneEnabled is false, but there is");
    for (lines, why) in [
        ("server1=zk1:2888:3888", "it looks like a member's address"),
        ("servers=zk1:2888:3888,zk2:2888:3888", "it looks like a member's address"),
        ("server.1=zk1:2888:3888\nsever.2=[::1]:2888:3888;2181", "it looks like a member's"),
        ("zk1:2888:3888", "it looks like a member's address"),
        ("{{ servers }}", "a template was not filled in"),
        ("${ZOO_SERVERS}", "a template was not filled in"),
        ("<%= @servers %>", "a template was not filled in"),
        ("server.1=zk1:2888:3888\nserver.1=zk2:2888:3888", "a later line has the same N"),
    ] {
        let error = load(lines, "1").err().unwrap_or_else(|| panic!("accepted: {lines}"));
        assert!(error.starts_with("DIR/zoo.cfg, line") && error.contains(why), "{error}");
    }
    for lines in ["", "server.1=zk1:2888:3888", "server.2=zk2:2888:3888"] {
        assert_error(load(lines, "2\r\n"), "DIR/myid says that this is server 2 of an ensemble");
    }
}

#[test]
fn a_server_that_is_meant_to_be_alone_starts_standalone() {
    let debians_myid = "replace this text with the cluster-unique zookeeper's instance id (1-255)";
    for (lines, myid) in [
        ("standaloneEnabled=true\nserver.1=localhost:2888:3888;2181", "1"),
        ("server.1=a:2888:3888\nserver.1=a:2888:3888\nrendered=12:30:00", "1"),
        ("initLimit=10\nsyncLimit=5", debians_myid),
        ("requireClientAuthScheme=sasl\nsessionRequireClientSASLAuth=false", ""),
    ] {
        let dir = directory(&[("zoo.cfg", &format!("{MINIMAL}{lines}")), ("myid", myid)]);
        assert!(read(dir.path()).0.unwrap().ensemble.is_none(), "{lines}");
    }

    let setup = Setup::of(Program::Ringkeeper { binary: env!("CARGO_BIN_EXE_ringkeeper").into() });
    let mut server = setup.standalone();
    fs::write(server.data_dir().join("myid"), "2").unwrap();
    server.restart();
    assert_eq!(server.mode().unwrap(), "standalone", "its log shows that it always was");
}

#[test]
fn myid_names_a_listed_server() {
    let main = format!("{MINIMAL}{SERVERS}");
    let load = |myid| read(directory(&[("zoo.cfg", &main), ("myid", myid)]).path()).0;
    for myid in ["2", "2\r\n", " 2 \n\n", "\u{feff}2", "02", "\n2\n# zk2"] {
        assert_eq!(load(myid).unwrap().me().0, 2, "{myid:?}");
    }
    for myid in ["", "3", "258", "server.2", "2.0"] {
        let remedy = "write the N of this server's server.N line there (one of 1, 2)";
        let error = format!("DIR/myid holds {myid:?}, which is not a listed server; {remedy}");
        assert_error(load(myid), &error);
    }
    assert_error(read(directory(&[("zoo.cfg", &main)]).path()).0, "DIR/myid cannot be read");
}

#[test]
fn the_command_line_overrides_the_file_and_a_mistake_sets_the_exit_code() {
    let dir = directory(&[("zoo.cfg", "dataDir=DIR/zoo.cfg\nclientPort=x\n")]);
    for (arguments, code, message) in [
        (&["zoo.cfg"][..], 2, "zoo.cfg, line 2: clientPort:"),
        (&["-Dzookeeper.clientPort=y", "zoo.cfg"], 2, r#"command line: clientPort: "y""#),
        (&["-DclientPort", "zoo.cfg"], 2, "-DclientPort has no value"),
        (&["--bootstrap", "0", "data"], 2, "--bootstrap founds an ensemble"),
        (&["0", "data", "fast"], 2, r#"command line: tickTime: "fast""#),
        (&["-DclientPort=0", "zoo.cfg"], 3, "Not a directory"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringkeeper"));
        command.current_dir(&dir).arg("-DclientPortAddress=127.0.0.1").args(arguments);
        let output = command.output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(code) && log.contains(message),
            "{arguments:?}: {log}"
        );
    }
}

const JAAS: &str = r#"// Kafka's own users.
KafkaServer { com.sun.security.auth.module.Krb5LoginModule required user_eve="no"; };
Server {
    /* Two modules,
       both read. */
    org.apache.kafka.common.security.plain.PlainLoginModule required
    username=admin
    user_ann="a \"b\" \\ \101\t // ; é";
    org.apache.zookeeper.server.auth.DigestLoginModule optional user_bob = plain user_super="x";
};
"#;

fn with_jaas(jaas: &str, lines: &str) -> Result<Config, String> {
    let main = format!("{MINIMAL}java.security.auth.login.config=DIR/jaas\n{lines}");
    read(directory(&[("zoo.cfg", &main), ("jaas", jaas)]).path()).0
}

#[test]
fn users_come_from_the_jaas_file_however_it_was_saved() {
    for jaas in [
        JAAS.into(),
        format!("\u{feff}{}", JAAS.replace('\n', " \r\n\r\n")),
        JAAS.replace("\nServer", "\nSERVER").replace("required", "Required"),
    ] {
        let config = with_jaas(&jaas, "SASLAuthenticationProvider.superPassword=other").unwrap();
        assert!(!format!("{config:?}").contains("plain"));
        let users = config.clients.auth.sasl_users().unwrap();
        let users: Vec<_> = users.iter().map(|(name, secret)| (&**name, secret.expose())).collect();
        assert_eq!(users, [("ann", "a \"b\" \\ A\t // ; é"), ("bob", "plain"), ("super", "other")]);
    }
    assert!(with_jaas("", "").unwrap().clients.auth.sasl.is_none());
}

#[test]
fn a_bad_jaas_file_is_named_by_its_line_and_never_quoted() {
    assert_error(
        with_jaas(JAAS, "sasl.serverconfig=KafkaServer"),
        "DIR/jaas: the KafkaServer section: a server needs useKeyTab=true",
    );
    for (options, why) in [
        ("user_a=\"hunter2;", "line 2: a value lacks its closing quote"),
        ("user_a=\"x\" hunter2;", "line 2: expected ="),
        ("user_a='hunter2';", "line 2: ' means nothing here"),
        ("user_a=\"${hunter2}\";", "line 2: ${...} is not expanded"),
        ("user_a=\"hunter2\"", "line 3: expected an option, or ;"),
        ("/* hunter2", "line 3: a comment lacks its */"),
    ] {
        let outcome = with_jaas(&format!("Server {{ Module required\n{options}\n}};"), "");
        assert!(!format!("{outcome:?}").contains("hunter2"));
        assert_error(outcome, &format!("DIR/jaas, {why}"));
    }
}

#[test]
fn a_protection_that_lacks_a_part_names_it() {
    let enforce = "enforce.auth.enabled=true\nenforce.auth.schemes";
    for (lines, start) in [
        ("secureClientPort=1", "DIR/zoo.cfg does not set ssl.keyStore.location"),
        ("secureClientPort=1\nssl.keyStore.location=k", "DIR/zoo.cfg does not set ssl.trustStore"),
        (
            "client.portUnification=true\nssl.keyStore.location=DIR/k\nssl.clientAuth=none",
            "ssl.*: cannot read DIR/k",
        ),
        (
            "secureClientPort=1\nssl.keyStore.location=k\nssl.clientAuth=none\nssl.enabledProtocols=TLSv1",
            "ssl.*: enabledProtocols and ciphersuites leave nothing",
        ),
        ("admin.forceHttps=true", "DIR/zoo.cfg does not set ssl.quorum.keyStore.location"),
        ("admin.needClientAuth=true", "admin.needClientAuth keeps nobody out"),
        ("sessionRequireClientSASLAuth=true", "sessionRequireClientSASLAuth needs java.security"),
        (&format!("{enforce}=digest,x509"), "enforce.auth.enabled needs secureClientPort"),
        (&format!("{enforce}=world"), "enforce.auth.enabled needs enforce.auth.schemes"),
    ] {
        assert_error(parse(&format!("{MINIMAL}{lines}")), start);
    }
}

//! `zkServer.sh`.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use ringkeeper_harness::{
    PATIENCE, Port, Process, Program, Server, Setup, op, ringkeeper_binary, wait_until,
};

use crate::deploy_file;

/// A ZooKeeper installation whose script has been replaced by a link to ours.
struct Installation {
    /// Lends its ports and directories. The script does the starting.
    server: Server,
    variables: Vec<(&'static str, String)>,
}

fn setup() -> Setup {
    Setup::of(Program::Ringkeeper { binary: ringkeeper_binary() })
}

impl Installation {
    fn new() -> Installation {
        Installation::of(setup().stopped())
    }

    fn of(server: Server) -> Installation {
        let installation = Installation { server, variables: Vec::new() };
        for dir in ["bin", "conf"] {
            fs::create_dir_all(installation.path(dir)).unwrap();
        }
        symlink(deploy_file("zkServer.sh"), installation.path("bin/zkServer.sh")).unwrap();
        symlink(ringkeeper_binary(), installation.path("bin/ringkeeper")).unwrap();
        installation.server.command(&[]);
        fs::rename(installation.server.config_file(), installation.path("conf/zoo.cfg")).unwrap();
        installation
    }

    fn path(&self, name: &str) -> PathBuf {
        self.server.dir().join("opt zk").join(name)
    }

    fn pid_file(&self) -> PathBuf {
        self.server.data_dir().join("zookeeper_server.pid")
    }

    fn pid(&self) -> String {
        fs::read_to_string(self.pid_file()).unwrap()
    }

    fn edit_config(&self, edit: impl FnOnce(String) -> String) {
        let path = self.path("conf/zoo.cfg");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("bin/zkServer.sh"));
        command.args(arguments).current_dir(self.server.dir());
        command.env_clear().env("PATH", env!("PATH")).envs(self.variables.iter().cloned());
        command
    }

    #[track_caller]
    fn check(&self, arguments: &[&str], status: i32, expected: &[&str]) {
        let output = self.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments:?}: {text}");
        for part in expected {
            assert!(text.contains(part), "{arguments:?} lacks {part:?}: {text}");
        }
    }

    fn is_listening(&self) -> bool {
        TcpStream::connect_timeout(&self.server.address(), PATIENCE).is_ok()
    }

    #[track_caller]
    fn assert_settings(&self, expected: &[&str]) {
        let conf = self.server.four_letter_word("conf");
        for setting in expected {
            assert!(conf.lines().any(|line| line == *setting), "no {setting} in {conf}");
        }
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        let _ = self.command(&["stop"]).output();
    }
}

#[test]
fn starts_reports_restarts_and_stops() {
    let zk = Installation::new();
    zk.check(&["status"], 1, &["It is probably not running"]);
    zk.check(&["start"], 0, &["Starting zookeeper ... STARTED"]);
    zk.server.client().ok(&op::create("/kept", b"value"));
    zk.check(&["status"], 0, &["\nMode: standalone\n"]);
    let first = zk.pid();
    zk.check(&["start"], 1, &[&format!("already running as process {first}")]);

    zk.check(&["restart"], 0, &["STOPPED", "STARTED"]);
    assert_ne!(zk.pid(), first);
    zk.server.client().ok(&op::create("/kept/child", b""));

    zk.check(&["stop"], 0, &["Stopping zookeeper ... STOPPED"]);
    wait_until("the port to close", || !zk.is_listening());
    assert!(!zk.pid_file().exists());
    zk.check(&["stop"], 0, &["no zookeeper to stop"]);
    let log = fs::read_dir(zk.path("logs")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(log).unwrap().matches("stopped").count(), 2);
}

#[test]
fn a_member_that_waits_for_a_roll_has_started_but_has_no_mode() {
    let (mut ensemble, port) = (setup().stopped_ensemble(3, 0), Port::reserve());
    let added = ensemble.add("participant");
    ensemble[added].set("admin.enableServer", true);
    ensemble[added].set("admin.serverPort", port.number());
    let config = ensemble[added].config_file();
    ensemble[added].command(&[]);
    let zk = Installation::new();
    let ask = |action| [action, config.to_str().unwrap()];
    zk.check(&ask("started"), 1, &["does not answer"]);

    ensemble[added].spawn();
    ensemble[added].wait_for_log(&["listening for clients"]);
    zk.check(&ask("started"), 1, &[r#""started" : false"#]);

    ensemble[..added].iter_mut().for_each(Server::spawn);
    wait_until("the probe", || zk.command(&ask("started")).output().unwrap().status.success());
    zk.check(&ask("status"), 1, &["no vote"]);
}

#[test]
fn every_property_reaches_the_server() {
    let mut zk = Installation::new();
    zk.edit_config(|text| text.replace("whitelist=*", "whitelist=srvr"));
    // The star must not match this.
    fs::write(zk.server.dir().join("-Dzookeeper.4lw.commands.whitelist=ruok"), "").unwrap();
    zk.variables = vec![
        ("SERVER_JVMFLAGS", "-Xmx1g -DtickTime=111\n\t-DmaxClientCnxns=7".into()),
        ("JVMFLAGS", "-DtickTime=222 -Dzookeeper.4lw.commands.whitelist=* -Djmx.flag".into()),
    ];
    zk.check(&["start"], 0, &["Ignoring -Xmx1g"]);
    zk.assert_settings(&["tickTime=222", "maxClientCnxns=7"]);
}

#[test]
fn reads_the_environment_files_even_with_crlf() {
    let zk = Installation::new();
    let first = "SERVER_JVMFLAGS=\"$UNSET -DtickTime=333\"\r\n\r\nZOOPIDFILE=run/zk.pid\r\n";
    fs::write(zk.path("conf/zookeeper-env.sh"), first).unwrap();
    fs::write(zk.path("conf/java.env"), "export JVMFLAGS=-DmaxClientCnxns=9").unwrap();
    zk.edit_config(|text| text.replace('=', " : ").replace('\n', " \r\n"));
    zk.check(&["start"], 0, &["STARTED"]);
    zk.assert_settings(&["tickTime=333", "maxClientCnxns=9"]);
    assert!(zk.server.dir().join("run/zk.pid").exists());
    zk.check(&["status"], 0, &["Mode: standalone"]);
}

#[test]
fn settings_that_cannot_be_honoured_prevent_the_start() {
    let mut zk = Installation::new();
    for (name, value, complaint) in [
        ("JVMFLAGS", "-Dzookeeper.DigestAuthenticationProvider.digestAlg=MD2", "digestAlg"),
        ("SERVER_JVMFLAGS", "@flags.txt", "may hold settings"),
        ("ZOO_DATADIR_AUTOCREATE_DISABLE", "1", "has no data"),
        ("RINGKEEPER_BIN", "/nowhere", "Cannot find /nowhere"),
        ("ZOOCFG", "other.cfg", "Cannot read"),
    ] {
        zk.variables = vec![(name, value.into())];
        zk.check(&["start"], 1, &[complaint]);
        assert!(!zk.is_listening());
    }
    zk.variables.clear();
    zk.check(&["begin"], 2, &["Usage"]);
}

#[test]
fn a_bad_edit_prevents_a_restart_but_not_a_stop() {
    let zk = Installation::new();
    zk.check(&["start"], 0, &[]);
    let pid = zk.pid();
    zk.edit_config(|text| text + "tickTime=soon\n");
    zk.check(&["restart"], 1, &["tickTime"]);
    assert_eq!((zk.pid(), zk.is_listening()), (pid, true));
    zk.check(&["stop"], 0, &["STOPPED"]);
}

#[test]
fn another_server_on_the_port_is_not_taken_for_a_start() {
    let mut zk = Installation::new();
    zk.server.start();
    zk.variables = vec![("JVMFLAGS", "-DdataDir=second".into())];
    zk.check(&["start"], 1, &["FAILED TO START", "cannot listen"]);
    assert!(!zk.server.dir().join("second/zookeeper_server.pid").exists());
}

#[test]
fn a_stale_pid_file_harms_nobody() {
    let mut zk = Installation::new();
    let mut sleep = Command::new("sleep");
    sleep.arg("600");
    let mut bystander = Process::spawn(sleep);
    for stale in [bystander.id().to_string(), String::new()] {
        fs::write(zk.pid_file(), stale).unwrap();
        zk.check(&["restart"], 0, &["no zookeeper to stop", "STARTED"]);
        zk.check(&["stop"], 0, &["STOPPED"]);
    }
    assert!(bystander.status().is_none());

    zk.server.start();
    fs::write(zk.pid_file(), zk.server.process().id().to_string()).unwrap();
    zk.check(&["stop"], 1, &["delete the pid file"]);
    assert!(zk.server.is_running());
}

#[test]
fn in_the_foreground_the_script_becomes_the_server() {
    let mut zk = Installation::new();
    fs::create_dir(zk.path("other")).unwrap();
    fs::rename(zk.path("conf/zoo.cfg"), zk.path("other/b.cfg")).unwrap();
    zk.variables = vec![("JVMFLAGS", "-DtickTime=444".into())];
    zk.server.spawn_command(zk.command(&["--config", "opt zk/other", "start-foreground", "b.cfg"]));
    zk.server.wait_until_serving();
    zk.assert_settings(&["tickTime=444"]);
    zk.check(&["status", "opt zk/other/b.cfg"], 0, &["Mode: standalone"]);
    assert!(zk.server.terminate().success());
}

#[test]
fn a_member_starts_before_it_has_a_quorum() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    // The client port is then only in the member's own server.N line.
    ensemble[0].unset("clientPort");
    let zk = Installation::of(std::mem::replace(&mut ensemble[0], setup().stopped()));
    zk.check(&["start"], 0, &["STARTED"]);
    zk.check(&["status"], 1, &["has no quorum"]);
    ensemble[1..].iter_mut().for_each(Server::spawn);
    wait_until("a quorum", || zk.command(&["status"]).output().unwrap().status.success());
}

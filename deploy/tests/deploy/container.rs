//! What a container would run: the entry point and the server, under the seccomp profile.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::{env, fs, io};

use ringkeeper_harness::{Program, Server, Setup, op, ringkeeper_binary, wait_until};
use seccompiler::BpfProgram;
use serde_json::{Value, json};

use crate::deploy_file;

const ENOSYS: i32 = 38;
const SIGSYS: i32 = 31;

fn compile(rules: &[Value], on_match: Value, otherwise: Value) -> Option<BpfProgram> {
    let filter = json!({ "main": { "match_action": on_match, "mismatch_action": otherwise, "filter": rules } });
    let architecture = env::consts::ARCH.try_into().unwrap();
    seccompiler::compile_from_json(filter.to_string().as_bytes(), architecture).ok()?.remove("main")
}

/// From Docker's notation to seccompiler's.
fn condition(argument: &Value) -> Value {
    let (op, value) = match argument["op"].as_str().unwrap() {
        "SCMP_CMP_EQ" => (json!("eq"), &argument["value"]),
        "SCMP_CMP_MASKED_EQ" => (json!({ "masked_eq": argument["value"] }), &argument["valueTwo"]),
        other => panic!("teach this test {other}"),
    };
    json!({ "index": argument["index"], "type": "qword", "op": op, "val": value })
}

/// The calls that the profile allows. Like Docker, it skips those that this architecture lacks.
fn allowed_calls() -> Vec<Value> {
    let profile: Value =
        serde_json::from_slice(&fs::read(deploy_file("docker/seccomp.json")).unwrap()).unwrap();
    assert_eq!(profile["defaultErrnoRet"], ENOSYS);
    let mut rules = Vec::new();
    for group in profile["syscalls"].as_array().unwrap() {
        assert_eq!(group["action"], "SCMP_ACT_ALLOW");
        let args: Option<Vec<_>> =
            group["args"].as_array().map(|args| args.iter().map(condition).collect());
        let names = group["names"].as_array().unwrap();
        rules.extend(names.iter().map(|name| json!({ "syscall": name, "args": args })));
    }
    rules.retain(|rule| {
        compile(std::slice::from_ref(rule), json!("allow"), json!("trap")).is_some()
    });
    rules
}

/// Stricter than Docker, so that no refusal goes unseen: any call but `clone3` ends the process.
fn confine(command: &mut Command, mut allowed: Vec<Value>) {
    let clone3 = json!({ "syscall": "clone3" });
    allowed.push(clone3.clone());
    let filters = [
        compile(&[clone3], json!({ "errno": ENOSYS }), json!("allow")).unwrap(),
        compile(&allowed, json!("allow"), json!("kill_process")).unwrap(),
    ];
    let apply = move || {
        let applied = filters.iter().try_for_each(|filter| seccompiler::apply_filter(filter));
        applied.map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(apply) };
}

fn setup() -> Setup {
    Setup::of(Program::Ringkeeper { binary: ringkeeper_binary() })
}

fn container(server: &Server, action: &str, allowed: Vec<Value>) -> Command {
    let port = server.address().port();
    let mut command = Command::new(deploy_file("docker/docker-entrypoint.sh"));
    command.arg(deploy_file("zkServer.sh")).arg(action).env_clear().env("PATH", env!("PATH"));
    command.env("RINGKEEPER_BIN", ringkeeper_binary());
    let conf = server.dir().join("conf");
    [&conf, &server.data_dir()].into_iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    command.env("ZOOCFGDIR", &conf).env("ZOO_CONF_DIR", conf);
    command
        .env("ZOO_DATA_DIR", server.data_dir())
        .env("ZOO_DATA_LOG_DIR", server.dir().join("log"));
    command.env("ZOO_4LW_COMMANDS_WHITELIST", "*, srvr").env("ZOO_TICK_TIME", "2500");
    command.env("ZOO_ADMINSERVER_ENABLED", "false");
    let small = "cores=2 snapCount=20 preAllocSize=64";
    command.env("ZOO_CFG_EXTRA", format!("clientPortAddress=127.0.0.1\nclientPort={port} {small}"));
    confine(&mut command, allowed);
    command
}

fn write_until_a_snapshot(server: &Server) {
    let mut client = server.client();
    wait_until("a snapshot", || {
        client.call(&op::create("/node", &[0; 1000])).unwrap();
        let mut files = fs::read_dir(server.data_dir().join("ringkeeper")).unwrap();
        files.any(|file| file.unwrap().file_name().to_string_lossy().starts_with("snapshot-"))
    });
}

#[test]
fn an_ensemble_works_under_the_profile() {
    let (mut ensemble, allowed) = (setup().stopped_ensemble(3, 0), allowed_calls());
    ensemble[0].command(&[]);
    let config = fs::read_to_string(ensemble[0].config_file()).unwrap();
    let members: Vec<_> = config.lines().filter(|line| line.starts_with("server.")).collect();
    let member = |index: usize, server: &Server, action| {
        let mut command = container(server, action, allowed.clone());
        command.env("ZOO_SERVERS", members.join(" ")).env("ZOO_MY_ID", (index + 1).to_string());
        command
    };
    for (index, server) in ensemble.iter_mut().enumerate() {
        fs::remove_file(server.data_dir().join("myid")).unwrap();
        server.spawn_command(member(index, server, "start-foreground"));
    }
    ensemble.iter_mut().for_each(Server::wait_until_serving);
    write_until_a_snapshot(&ensemble[0]);
    for (index, server) in ensemble.iter().enumerate() {
        for word in ["envi", "dirs", "dump", "mntr"] {
            assert!(!server.four_letter_word(word).contains("not executed"));
        }
        wait_until("health", || {
            member(index, server, "started").output().unwrap().status.success()
        });
        assert!(server.four_letter_word("conf").contains("tickTime=2500"));
    }
    for server in ensemble.iter_mut() {
        assert!(server.terminate().success(), "{}", server.log());
    }
}

/// Here a call that is not allowed ends the process, as under systemd's `SystemCallFilter`.
#[test]
fn threads_make_no_call_to_io_uring() {
    let (mut server, mut allowed) = (setup().stopped(), allowed_calls());
    allowed.retain(|rule| !rule["syscall"].as_str().unwrap().starts_with("io_uring"));
    let mut command = container(&server, "start-foreground", allowed);
    command.env("JVMFLAGS", "-DioBackend=threads");
    server.spawn_command(command);
    server.wait_until_serving();
    write_until_a_snapshot(&server);
    assert!(server.terminate().success());
}

#[test]
fn the_profile_is_in_force_in_these_tests() {
    let (mut server, mut allowed) = (setup().stopped(), allowed_calls());
    allowed.retain(|rule| rule["syscall"] != "io_uring_setup");
    server.spawn_command(container(&server, "start-foreground", allowed));
    assert_eq!(server.process().wait().signal(), Some(SIGSYS));
}

#[test]
fn a_member_whose_list_is_blank_does_not_start() {
    let mut server = setup().stopped();
    let mut command = container(&server, "start-foreground", allowed_calls());
    command.env("ZOO_SERVERS", " ").env("ZOO_MY_ID", "1");
    server.spawn_command(command);
    assert_eq!(server.process().wait().code(), Some(2));
    assert!(server.log().contains("ZOO_SERVERS is set but empty"));
}

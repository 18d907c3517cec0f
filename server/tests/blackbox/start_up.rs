//! The command line, the configuration file, and each reason not to start.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use ringkeeper_harness::{Server, op, wait_for};

use crate::support::{assert_refused, binary, setup};

fn output_of(argument: &str) -> String {
    let output = Command::new(binary()).arg(argument).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

/// Starts the server from its usual `zoo.cfg`, changed by `rewrite`.
fn spawn_with_config(server: &mut Server, rewrite: impl Fn(String) -> String) {
    let command = server.command(&[]);
    let usual = fs::read_to_string(server.config_file()).unwrap();
    fs::write(server.config_file(), rewrite(usual)).unwrap();
    server.spawn_command(command);
}

#[test]
fn help_and_version_are_printed() {
    assert!(output_of("--help").contains("zoo.cfg"));
    assert!(output_of("--version").contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_file_as_editors_save_it_means_the_same() {
    let rewrites: [fn(String) -> String; 5] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('=', " = ").replace('\n', " \t\n\n  "),
        |text| text.replace('=', ": \\\n    "),
        |text| format!("\u{feff}tickTime=500\n{}", text.replace("tickTime=500\n", "")),
        |text| format!("# Café\n! note\ntickTime=1\n{}", text.trim_end()),
    ];
    for rewrite in rewrites {
        let mut server = setup().stopped();
        spawn_with_config(&mut server, rewrite);
        server.wait_until_serving();
        assert!(server.four_letter_word("conf").contains("\ntickTime=500\n"));
        assert!(server.data_dir().join("ringkeeper").is_dir());
    }
}

#[test]
fn a_setting_may_have_a_prefix_or_be_an_argument() {
    let setup = setup().unset("4lw.commands.whitelist");
    let mut server = setup.set("zookeeper.4lw.commands.whitelist", "ruok").stopped();
    server.spawn_command(server.command(&["-Djute.maxbuffer=2000000"]));
    server.wait_until_serving();
    assert_eq!(server.four_letter_word("ruok"), "imok");
    server.client().ok(&op::create("/large", &vec![0; 1_500_000]));
}

#[test]
fn a_misspelt_key_gets_a_warning_with_the_right_one() {
    setup().set("snapCuont", 10).standalone().wait_for_log(&["WARN", "snapCuont", "snapCount"]);
}

#[test]
fn a_bad_value_that_zookeeper_passes_over_gets_a_warning() {
    let odd =
        [("snapCount", "-4"), ("extendedTypesEnabled", "perhaps"), ("jute.maxbuffer", "1 MB")];
    let server = odd.iter().fold(setup(), |setup, (key, value)| setup.set(key, value)).standalone();
    odd.iter().for_each(|(key, _)| drop(server.wait_for_log(&["WARN", key, "line ", "using"])));
}

#[test]
fn a_bad_value_is_refused_with_its_key_and_line() {
    for (key, value) in [
        ("tickTime", "soon"),
        ("tickTime", "0"),
        ("clientPort", "70000"),
        ("cores", "0"),
        ("enforceQuota", "perhaps"),
    ] {
        let mut server = setup().stopped();
        server.unset(key);
        spawn_with_config(&mut server, |usual| format!("# A comment\n\n{key}={value}\n{usual}"));
        assert_refused(&mut server, 2, &[key, "line 3"]);
    }
}

#[test]
fn a_protection_that_would_not_be_honoured_is_refused() {
    for (key, value) in [("ssl.ocsp", "true"), ("admin.needClientAuth", "true")] {
        let mut server = setup().set("admin.enableServer", true).set(key, value).stopped();
        server.spawn();
        assert_refused(&mut server, 2, &[key]);
    }
}

#[test]
fn a_missing_file_or_data_dir_key_is_refused() {
    let mut server = setup().stopped();
    server.unset("dataDir");
    server.spawn();
    assert_refused(&mut server, 2, &["dataDir"]);

    let command = server.command(&[]);
    fs::remove_file(server.config_file()).unwrap();
    server.spawn_command(command);
    assert_refused(&mut server, 2, &["zoo.cfg", "No such file"]);
}

#[test]
fn a_port_that_another_program_has_is_refused() {
    let mut server = setup().stopped();
    let address = server.connect_string();
    let _listener = wait_for("the port", || TcpListener::bind(&address).ok());
    server.spawn();
    assert_refused(&mut server, 1, &[&address, "in use", "clientPort"]);
}

#[test]
fn a_second_server_shares_neither_the_port_nor_a_directory() {
    let first = setup().set("cores", 4).standalone();
    let (port, dir) = (first.address().port().to_string(), first.data_dir().display().to_string());
    let clashes = [("clientPort", &port, 1), ("dataDir", &dir, 3), ("dataLogDir", &dir, 3)];
    let seconds = clashes.map(|(key, value, code)| {
        let mut second = setup().stopped();
        second.set(key, value);
        second.spawn();
        (second, value, code)
    });
    for (mut second, value, code) in seconds {
        assert_refused(&mut second, code, &[value, if code == 1 { "in use" } else { "locked" }]);
    }
    first.client().ok(&op::create("/unharmed", b""));
}

#[test]
fn an_unwritable_data_dir_is_refused() {
    const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
    let mut server = setup().stopped();
    let dir = server.data_dir();
    fs::set_permissions(&dir, Permissions::from_mode(0o555)).unwrap();
    let mut command = server.command(&[]);
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            // Makes root obey permissions. For other users it fails, and is not needed.
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
            Ok(())
        });
    }
    server.spawn_command(command);
    assert_refused(&mut server, 3, &[dir.to_str().unwrap(), "Permission denied"]);
}

#[test]
fn a_data_dir_that_is_a_file_is_refused() {
    let mut server = setup().stopped();
    let file = server.config_file();
    server.set("dataDir", file.display());
    server.spawn();
    assert_refused(&mut server, 3, &["ERROR", file.to_str().unwrap()]);
}

#[test]
fn zookeepers_files_are_never_served_as_an_empty_tree() {
    for (dir, file) in [("data", "snapshot.0"), ("logs", "log.1")] {
        let mut server = setup().stopped();
        server.set("dataLogDir", server.dir().join("logs").display().to_string());
        let theirs = server.dir().join(dir).join("version-2");
        fs::create_dir_all(&theirs).unwrap();
        fs::write(theirs.join(file), "ZooKeeper's").unwrap();
        // The first refusal must leave nothing that lets a second start through.
        for _ in 0..2 {
            server.spawn();
            assert_refused(&mut server, 3, &["ERROR", "version-2"]);
        }
        assert_eq!(fs::read_to_string(theirs.join(file)).unwrap(), "ZooKeeper's");
    }
}

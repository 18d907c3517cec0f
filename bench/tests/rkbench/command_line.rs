//! Mistakes get a message that names the remedy.

use ringkeeper_harness::{Port, Setup};

use crate::{children, fails, rkbench};

#[test]
fn options_that_make_no_sense_are_refused_before_connecting() {
    let nobody = Port::reserve();
    for (words, message) in [
        ("run lock --depth 2", "--depth does not apply to lock"),
        ("run read --count 5", "--count does not apply to read"),
        ("run list --value-size 5", "--value-size does not apply to list"),
        ("run fill --duration 5s", "--duration does not apply to fill"),
        ("run fanout --threads 2", "--threads does not apply to fanout"),
        ("run read --sessions 2 --threads 3", "--sessions 3"),
        ("run close --kill-command true", "does not apply to close"),
        ("run lcok", "is no workload"),
        ("run Cargo.toml", "Cargo.toml, line "),
        ("run handoff --sessions 1", "--sessions 2"),
        ("run read --sessions 0", "--sessions"),
        ("run read --duration soon", "such as 500ms"),
        ("run read --duration 0", "the least is"),
        ("run read --rate 0", "such as 2500"),
        ("run write --sessions 1000 --depth 1000 --value-size 1000000", "in flight"),
        ("run failover", "--kill-command"),
        ("sweep fill", "cannot be swept"),
    ] {
        fails(&mut rkbench(&format!("{words} --server {}", nobody.address())), 2, message);
    }
    fails(&mut rkbench("race read --count 5"), 2, "--count does not apply");
    fails(&mut rkbench("race raed"), 2, "--list");
}

#[test]
fn a_missing_server_or_file_is_named() {
    let nobody = Port::reserve();
    let address = nobody.address().to_string();
    fails(&mut rkbench(&format!("run read --server {address}")), 1, &address);
    fails(&mut rkbench("race read --only ringkeeper --ringkeeper missing"), 1, "cargo build");
    fails(&mut rkbench("report Cargo.toml"), 1, "is not a report.json");
}

#[test]
fn a_server_s_limits_are_explained() {
    let server = Setup::new().set("maxClientCnxns", 8).standalone();
    let run = |words: &str| rkbench(&format!("run read --server {}{words}", server.address()));
    fails(&mut run("/missing"), 1, "create it first");
    fails(&mut run(" --value-size 2000000"), 1, "jute.maxbuffer");
    let large_lock = format!("run lock --value-size 2000000 --server {}", server.address());
    fails(&mut rkbench(&large_lock), 1, "jute.maxbuffer");
    fails(&mut run(" --sessions 200"), 1, "maxClientCnxns");
    assert_eq!(children(&server, "/"), ["zookeeper"]);
}

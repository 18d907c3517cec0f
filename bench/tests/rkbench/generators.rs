//! Several generators, as processes on loopback.

use std::process::Stdio;

use ringkeeper_harness::{Client, Port, Process, Setup, op, wait_until};

use crate::{children, fails, number, report, rkbench, workload_file};

fn join(port: &Port) -> Process {
    let mut command = rkbench(&format!("join {}", port.address()));
    command.stderr(Stdio::null());
    Process::spawn(command)
}

#[test]
fn their_shares_merge_into_one_result() {
    let (server, file) = (Setup::new().standalone(), workload_file(true));
    let run = |words: &str| {
        let port = Port::reserve();
        let mut others = [join(&port), join(&port)];
        let places = format!("--server {} --listen {}", server.address(), port.address());
        let mut report =
            report(&mut rkbench(&format!("run {words} --sessions 7 --generators 3 {places}")));
        assert!(others.iter_mut().all(|it| it.wait().success()));
        assert_eq!(children(&server, "/"), ["zookeeper"]);
        report["cases"][0]["targets"][0]["rounds"].take()
    };
    let rounds = run("read --rate 200 --threads 2 --warmup 200ms --duration 1500ms --rounds 2");
    assert_eq!([0, 1].map(|round| number(&rounds[round]["latency_samples"])), [300.0; 2]);
    assert_eq!(run("fill --count 1000 --depth 8")[0]["operations"], 1000);
    let rounds = run(&format!("{} --warmup 0 --duration 1s", file.path().display()));
    // At most three of the seven sessions are any one generator's.
    assert!(number(&rounds[0]["metrics"]["fairness"]) > 3.0 / 7.0, "{rounds}");
}

#[test]
fn one_that_dies_fails_the_run() {
    let (server, port) = (Setup::new().standalone(), Port::reserve());
    let (other, mut client) = (join(&port), Client::connect(server.address()));
    let places = format!("--server {} --listen {}", server.address(), port.address());
    let mut command =
        rkbench(&format!("run write --sessions 2 --duration 10m --generators 2 {places}"));
    std::thread::scope(|scope| {
        scope.spawn(|| fails(&mut command, 1, "the generator at 127.0.0.1:"));
        wait_until("the other's session to write", || {
            let reply = client.call(&op::exists("/rkbench-0000000000/1")).unwrap();
            reply.error().is_none() && reply.stat().version > 0
        });
        drop(other);
    });
    assert_eq!(children(&server, "/"), ["zookeeper"]);
}

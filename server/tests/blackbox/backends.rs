//! Hosts that forbid io_uring, or give it little lockable memory.

use std::io;
use std::os::unix::process::CommandExt;

use ringkeeper_harness::{Server, op, wait_until};

use crate::support::http;
use crate::support::{assert_refused, files, populate, setup, tree};

fn spawn_after(server: &mut Server, prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static) {
    let mut command = server.command(&[]);
    // SAFETY: every `prepare` here only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) };
    server.spawn_command(command);
}

/// Writes through new segments and a snapshot, and reads it all back with the default back end.
fn assert_works(server: &mut Server, logged: &[&str], metric: &str) {
    server.wait_until_serving();
    server.wait_for_log(logged);
    let metrics = http::get(http::address_in_log(server, "admin server"), "/metrics", &[]).text();
    assert!(metrics.contains(&format!("ringkeeper_io_backend{{{metric}}} 1")), "{metrics}");
    let mut client = server.client();
    populate(&mut client, "/n", 300);
    wait_until("a snapshot", || {
        client.ok(&op::set("/n", &[1; 9000]));
        !files(&server.data_dir(), "snapshot").is_empty()
    });
    let before = tree(server);
    server.restart();
    assert_eq!(tree(server), before);
}

fn stopped() -> Server {
    let setup = setup().set("admin.enableServer", true).set("admin.serverPort", 0);
    setup.set("cores", 4).set("snapCount", 100).set("preAllocSize", 64).stopped()
}

#[test]
fn a_thread_flushes_the_log_where_any_of_the_calls_is_forbidden() {
    use libc::{ENOSYS, EPERM, SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup};
    for (call, errno) in [
        (SYS_io_uring_setup, EPERM),
        (SYS_io_uring_setup, ENOSYS),
        (SYS_io_uring_enter, EPERM),
        (SYS_io_uring_register, ENOSYS),
    ] {
        let mut server = stopped();
        spawn_after(&mut server, move || forbid(call, errno));
        let logged = ["flushed by a thread", &format!("os error {errno}")];
        assert_works(&mut server, &logged, r#"files="log",backend="threads""#);
    }
}

#[test]
fn it_starts_with_little_or_no_lockable_memory() {
    for bytes in [0, 64 << 10] {
        let mut server = stopped();
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        spawn_after(&mut server, move || {
            // SAFETY: `limit` outlives both calls. The first takes from root its right to pass the
            // limit, and fails for any other user, who never had that.
            unsafe {
                libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK, 0, 0, 0);
                (libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) == 0).then_some(())
            }
            .ok_or_else(io::Error::last_os_error)
        });
        assert_works(&mut server, &["the log is flushed by"], r#"files="bulk",backend="threads""#);
    }
}

const CAP_IPC_LOCK: libc::c_ulong = 14;

#[test]
fn the_key_forces_either() {
    let mut server = stopped();
    server.set("ioBackend", "io_uring");
    spawn_after(&mut server, || forbid(libc::SYS_io_uring_setup, libc::EPERM));
    assert_refused(&mut server, 1, &["ioBackend=io_uring", "seccomp", "remove that setting"]);
    server.set("ioBackend", "Threads");
    server.spawn();
    assert_works(&mut server, &["ioBackend=threads"], r#"files="log",backend="threads""#);
}

/// Makes one system call fail in this process, as Docker's default seccomp profile does.
fn forbid(call: libc::c_long, errno: i32) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_ulong};
    let step = |code: u32, k, skip| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0), // The system call's number.
        step(BPF_JMP | BPF_JEQ, call as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (on, unused, mode): (c_ulong, c_ulong, c_ulong) = (1, 0, libc::SECCOMP_MODE_FILTER.into());
    // SAFETY: `filter` and its steps outlive the call, which copies them.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, mode, &filter) == 0
    };
    if installed { Ok(()) } else { Err(io::Error::last_os_error()) }
}

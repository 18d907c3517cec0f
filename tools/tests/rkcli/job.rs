//! What becomes of the processes that `rkcli lock` runs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, Uid};
use ringkeeper_harness::{Server, Setup, wait_until};
use tempfile::TempDir;

use crate::driver::{Running, run};

/// Every process of a job inherits this file lock, so it is free only once all are dead.
const MARK: &str = "exec 9>alive; flock 9";
/// Its grandchild is in another process group and session, and ignores SIGTERM.
const ESCAPING: &str =
    "timeout 100 setsid -w sh -c \"trap '' TERM; echo holding; sleep 100; true\"; true";
const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups --pdeathsig=keep";

struct Host {
    server: Server,
    /// Open to any user, with a copy of rkcli.
    dir: TempDir,
}

impl Host {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        // Were this process to write it, a child of another test could keep it open and busy.
        assert!(succeeds(Command::new("install").arg(env!("CARGO_BIN_EXE_rkcli")).arg(dir.path())));
        Self { server: Setup::new().standalone(), dir }
    }

    /// Runs `script` under the lock `/<name>`, in the directory `name` and a process group of its own.
    fn lock(&self, name: &str, wrapper: &str, options: &str, script: &str) -> Running {
        let dir = self.dir.path().join(name);
        fs::create_dir_all(&dir).unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
        let servers = self.server.connect_string();
        let line = format!(
            "{wrapper} ../rkcli -server {servers} lock /{name} --session-timeout 4 {options}"
        );
        let mut command = Command::new("env");
        command.args(line.split_whitespace()).args(["--", "sh", "-c", script]);
        command.env_remove("RKCLI_AUTH").current_dir(dir).process_group(0);
        Running::start(command)
    }

    fn hold(&self, name: &str, wrapper: &str, options: &str, script: &str) -> Running {
        let holder = self.lock(name, wrapper, options, &format!("{MARK}; {script}"));
        holder.expect("holding");
        assert!(self.is_alive(name));
        holder
    }

    fn is_alive(&self, name: &str) -> bool {
        File::open(self.dir.path().join(name).join("alive")).unwrap().try_lock().is_err()
    }

    /// Starts a job for each case, does its harm, and has the next holder look for survivors.
    fn check_jobs_die_first(&self, wrapper: &str, options: &str, harms: &[(&str, Harm)]) {
        let start = |(name, harm): &(&str, Harm)| {
            let holder = self.hold(name, wrapper, options, ESCAPING);
            let next =
                self.lock(name, "", "", &format!("flock -n alive true || echo {name} lives"));
            harm(Keepers::of(&holder));
            (holder, next)
        };
        for (_holder, next) in Vec::from_iter(harms.iter().map(start)) {
            assert_eq!(next.finish().ok(), "");
        }
    }
}

type Harm = fn(Keepers);

struct Keepers {
    rkcli: Pid,
    watchdog: Pid,
    supervisor: Pid,
}

impl Keepers {
    fn of(holder: &Running) -> Self {
        let rkcli = Pid::from_raw(holder.process.id() as i32);
        let watchdog = child_of(rkcli);
        Self { rkcli, watchdog, supervisor: child_of(watchdog) }
    }
}

fn child_of(parent: Pid) -> Pid {
    let line = format!("\nPPid:\t{parent}\n");
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    let child = processes.find_map(|entry| {
        let is_child = fs::read_to_string(entry.path().join("status")).ok()?.contains(&line);
        entry.file_name().to_str()?.parse().ok().filter(|_| is_child)
    });
    Pid::from_raw(child.expect("a child"))
}

/// Stops them first, so that none can act on the death of another. Give children before parents.
fn kill_together(processes: &[Pid]) {
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        processes.iter().for_each(|process| kill(*process, signal).unwrap());
    }
}

const ALL_THREE: (&str, Harm) =
    ("all", |it| kill_together(&[it.supervisor, it.watchdog, it.rkcli]));
const ANY_TWO_OR_THE_GROUP: [(&str, Harm); 5] = [
    ("group", |it| killpg(it.rkcli, Signal::SIGKILL).unwrap()),
    ("frozen-group", |it| killpg(it.rkcli, Signal::SIGSTOP).unwrap()),
    ("but-watchdog", |it| kill_together(&[it.supervisor, it.rkcli])),
    ("but-supervisor", |it| kill_together(&[it.watchdog, it.rkcli])),
    ("but-rkcli", |it| kill_together(&[it.supervisor, it.watchdog])),
];

fn succeeds(command: &mut Command) -> bool {
    command.output().unwrap().status.success()
}

/// Whether this host can run a command line, and so the test that needs the same.
fn host_allows(line: &str) -> bool {
    let allows = succeeds(Command::new("env").args(line.split_whitespace()));
    if !allows {
        eprintln!("skipped: this host refuses `{line}`");
    }
    allows
}

fn as_ordinary_user() -> &'static str {
    if Uid::effective().is_root() { AS_NOBODY } else { "" }
}

#[test]
fn with_a_namespace_the_job_dies_first_whatever_is_killed() {
    if host_allows("unshare --pid --fork --mount-proc true") {
        let harms = [&ANY_TWO_OR_THE_GROUP[..], &[ALL_THREE]].concat();
        Host::new().check_jobs_die_first("", "", &harms);
    }
}

#[test]
fn an_ordinary_users_job_dies_first_while_one_keeper_lives() {
    Host::new().check_jobs_die_first(as_ordinary_user(), "", &ANY_TWO_OR_THE_GROUP);
}

#[test]
fn a_user_namespace_is_used_on_request_or_when_it_takes_no_privilege_away() {
    let (host, user) = (Host::new(), as_ordinary_user());
    let report = |wrapper, options| {
        host.lock(
            "ids",
            wrapper,
            options,
            "id -u; id -g; grep CapEff /proc/$$/status; stat -c %u /",
        )
        .finish()
        .ok()
    };
    let plain = report(user, "");
    assert!(plain.ends_with("\t0000000000000000\n0\n"), "{plain}");
    if host_allows(&format!("{user} unshare --map-current-user --pid --fork --mount-proc true")) {
        // Root's files are the one thing that looks different.
        assert_eq!(report(user, "--namespace always"), plain.replace("\n0\n", "\n65534\n"));
        host.check_jobs_die_first(&format!("{user} setpriv --no-new-privs"), "", &[ALL_THREE]);
    }
}

#[test]
fn a_host_that_hides_part_of_proc_runs_the_job_without_a_namespace() {
    // As in a container. The kernel then refuses a user namespace a /proc of its own.
    if !host_allows("unshare --mount true") {
        return;
    }
    let host = Host::new();
    let script =
        format!("mount --bind /dev/null /proc/version && exec {AS_NOBODY} --no-new-privs \"$@\"");
    fs::write(host.dir.path().join("masked"), script).unwrap();
    let wrapper = "unshare --mount --propagation private sh ../masked";
    assert_eq!(host.lock("l", wrapper, "", "stat -c %u /").finish().ok(), "0\n");
    host.lock("l", wrapper, "--namespace always", "true").finish().fails(126, "no PID namespace");
    host.lock("l", "", "--namespace maybe", "true").finish().fails(64, "auto, always or never");
}

/// Our own cgroup, if we may make others in it.
fn writable_cgroup() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].into_iter();
    let mut candidates = mounts.map(|mount| Path::new(mount).join(own));
    candidates
        .find(|own| TempDir::new_in(own).is_ok_and(|it| it.path().join("cgroup.kill").exists()))
}

#[test]
fn a_cgroup_reaches_processes_that_may_not_be_signalled() {
    let Some(own) = writable_cgroup().filter(|_| Uid::effective().is_root()) else {
        return eprintln!("skipped: this needs root and a writable cgroup v2");
    };
    let host = Host::new();
    // Without CAP_KILL, root stands to another user's process as a user does to sudo's.
    let script = "grep -o 'rkcli-.*' /proc/self/cgroup > cgroup; \
                  setpriv --reuid=65534 sh -c 'echo holding; sleep 100'; true";
    let holder = host.hold("l", "setpriv --bounding-set=-kill", "--namespace never", script);
    let cgroup = own.join(fs::read_to_string(host.dir.path().join("l/cgroup")).unwrap().trim());
    assert!(cgroup != own && cgroup.exists());
    let keepers = Keepers::of(&holder);
    kill_together(&[keepers.supervisor, keepers.rkcli]);
    host.lock("l", "", "", "flock -n alive true").finish().ok();
    wait_until("the cgroup to go", || !cgroup.exists());
}

#[test]
fn the_watchdog_does_not_answer_to_the_names_that_people_kill_by() {
    let host = Host::new();
    let holder = host.hold("l", "", "", "env; echo holding; cat");
    let watchdog = Keepers::of(&holder).watchdog;
    for file in ["cmdline", "comm"] {
        let name = fs::read_to_string(format!("/proc/{watchdog}/{file}")).unwrap();
        assert!(name.starts_with("lock-watchdog"), "{name}");
        assert!(!name.contains("rkcli") && !name.contains("holding"), "{name}");
    }
    assert!(!holder.finish().ok().contains("RKCLI_COMMAND"));
}

#[test]
fn every_fatal_signal_ends_the_job_and_frees_the_lock_at_once() {
    let host = Host::new();
    let script = "ulimit -c 0; setsid sleep 100 & echo holding; wait";
    let named = [libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGALRM, libc::SIGABRT];
    for signal in named.into_iter().chain([libc::SIGSEGV, libc::SIGXCPU, libc::SIGRTMIN() + 1]) {
        let mut holder = host.hold("l", "--default-signal", "", script);
        let mut waiter = host.lock("l", "--default-signal", "", "true");
        let locks = || run(&host.server.connect_string(), "locks").ok();
        wait_until("the waiter to queue", || locks().contains("waiting"));
        waiter.process.signal(signal);
        assert_eq!(waiter.finish().status, Some(128 + signal));
        holder.process.signal(signal);
        assert_eq!(holder.finish().status, Some(128 + signal));
        assert!(!host.is_alive("l"));
        assert_eq!(locks(), "No lock is held under /\n");
    }
}

#[test]
fn a_signal_that_is_ignored_or_answered_leaves_the_job_its_lock() {
    let host = Host::new();
    let script = "trap 'echo answered' USR1; echo holding; read line; read line; exit 3";
    let mut holder = host.hold("l", "nohup", "", script);
    holder.process.signal(libc::SIGHUP);
    holder.process.signal(libc::SIGUSR1);
    holder.expect("answered");
    host.lock("l", "", "--timeout 0", "true").finish().fails(1, "Timed out");
    assert_eq!(holder.finish().status, Some(3));
}

#[test]
fn the_job_finds_itself_in_proc_and_its_pid_file_works_outside() {
    let host = Host::new();
    let script =
        "echo $$ > pid; cat /proc/$$/comm; trap 'exit 7' TERM; sleep 100 & echo holding; wait";
    let holder = host.hold("l", "", "", script);
    let pid = fs::read_to_string(host.dir.path().join("l/pid")).unwrap().trim().parse().unwrap();
    let (pid, supervisor) = (Pid::from_raw(pid), Keepers::of(&holder).supervisor);
    assert!(pid == supervisor || pid == child_of(supervisor), "{pid} is a stranger");
    kill(pid, Signal::SIGTERM).unwrap();
    let done = holder.finish();
    assert_eq!((done.status, done.out.as_str()), (Some(7), "sh\nholding\n"));
}

#[test]
fn a_daemon_outlives_a_job_that_ends_normally_but_not_one_that_timed_out() {
    let host = Host::new();
    let daemon = "timeout 100 sh -c 'until [ -e stop ]; do sleep 0.05; done' <&- >&- 2>&- &";
    // The pipe ends only when every process that has it open has closed it.
    fs::write(host.dir.path().join("piped"), "{ \"$@\"; echo status $?; } | cat").unwrap();
    for (name, options) in [("auto", ""), ("never", "--namespace never")] {
        let job = |end| host.lock(name, "sh ../piped", options, &format!("{MARK}; {daemon} {end}"));
        assert_eq!(job("timeout 0.1 sleep 100").finish().ok(), "status 124\n");
        assert!(!host.is_alive(name));

        assert_eq!(job("exit 5").finish().ok(), "status 5\n");
        host.lock(name, "", "--timeout 0", "! flock -n alive true").finish().ok();
        File::create(host.dir.path().join(name).join("stop")).unwrap();
        wait_until("the daemon to stop", || !host.is_alive(name));
    }
}

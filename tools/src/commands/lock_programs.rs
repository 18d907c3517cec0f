//! `lock` and `elect`, as `help` lists them. The programs themselves are started from `main`.

use futures_util::future::LocalBoxFuture;

use super::Command;
use super::arguments::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "lock path [--shared|--write] [--timeout time] [-E status] [--session-timeout time] \
                [--label text] [--acl acl] [--namespace when] -- command...",
        options: "shared write timeout: E: conflict-exit-code: session-timeout: label: acl: namespace:",
        operands: 0..=usize::MAX,
        about: "Run a command under a lock, like flock\n\
                It excludes the locks of Curator, kazoo and go-zookeeper on the same path, and they exclude it.\n\
                --shared holds it together with other readers. --timeout takes seconds or a unit, as in 500ms; 0 tries once.\n\
                The command gets a rising number in $RKCLI_FENCING_TOKEN, and is stopped if the lock may be lost.\n\
                Where it can, it runs the command in a PID namespace, which hides other processes from it.\n\
                --namespace never is for a command that must see them, and always refuses to run without.\n\
                The exit status is the command's, or else 1 if the lock was busy, which -E replaces; 64 for a bad\n\
                option, 69 if no server answered, 75 if the lock was lost, and 77 if the server refused.",
        examples: &[
            "rkcli lock /jobs/backup -- ./backup.sh",
            "rkcli lock /jobs/hourly --timeout 0 -E 0 -- ./hourly.sh",
            "rkcli lock /data --shared --timeout 30 -- ./report.sh",
        ],
        run: refuse,
    },
    Command {
        usage: "elect path (--leader | --observe | [--session-timeout time] [--label text] \
                [--acl acl] [--namespace when] -- command...)",
        options: "leader observe session-timeout: label: acl: namespace:",
        operands: 0..=usize::MAX,
        about: "Run a command while leading an election, or show who leads\n\
                It stands beside Curator's LeaderLatch. If it loses the lead, it stops the command and stands again.\n\
                It ends when the command does. --leader prints the leader's label, and --observe each change too.",
        examples: &[
            "rkcli elect /scheduler --label db1:8080 -- ./scheduler",
            "rkcli elect /scheduler --observe",
        ],
        run: refuse,
    },
];

fn refuse<'a>(_: &'a mut Shell, _: &'a Arguments) -> LocalBoxFuture<'a, Outcome<Reply>> {
    let why = "This needs a process of its own; run it as: rkcli lock ..., or rkcli elect ...";
    Box::pin(async move { Err(Failure::new(why)) })
}

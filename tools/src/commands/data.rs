//! The programs that move and check data, listed for `help`. They are started from `main`.

use futures_util::future::LocalBoxFuture;

use super::Command;
use super::arguments::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "import-zookeeper OLD NEW [--log-dir DIR | --snapshot-only] [--ignore-digest]",
        options: "log-dir: snapshot-only ignore-digest",
        operands: 2..=2,
        about: "Make a data directory from a stopped ZooKeeper's\n\
                OLD is its dataDir, and is only read. --log-dir is its dataLogDir, if it has one.\n\
                --snapshot-only accepts OLD with no log at all. --ignore-digest accepts a tree that\n\
                does not match the digest that ZooKeeper recorded.",
        examples: &["rkcli import-zookeeper /var/lib/zookeeper /var/lib/ringkeeper"],
        run: outside_the_shell,
    },
    Command {
        usage: "export-zookeeper FROM NEW [--log-dir DIR]",
        options: "log-dir:",
        operands: 2..=2,
        about: "Make a data directory that ZooKeeper starts from\n\
                FROM is a stopped server's dataDir, or a backup. --log-dir is its dataLogDir, if it has one.",
        examples: &["rkcli export-zookeeper /var/lib/ringkeeper /var/lib/zookeeper-again"],
        run: outside_the_shell,
    },
    Command {
        usage: "return-to-zookeeper DIR [--log-dir DIR] [--discard-changes]",
        options: "log-dir: discard-changes",
        operands: 1..=1,
        about: "Let ZooKeeper start again on a stopped member's old files\n\
                DIR is its dataDir, and --log-dir its dataLogDir, if it has one. Ringkeeper's own directories\n\
                are renamed. Once the cluster has served, this needs --discard-changes, since ZooKeeper's files\n\
                lack every write since; export-zookeeper keeps those.",
        examples: &["rkcli return-to-zookeeper /var/lib/zookeeper"],
        run: outside_the_shell,
    },
    Command {
        usage: "backup FILE",
        options: "",
        operands: 1..=1,
        about: "Save a running server's whole tree, as of one moment\n\
                Only the super user may: see DigestAuthenticationProvider.superDigest.",
        examples: &["rkcli -server zk1:2181 -auth digest:super:secret backup monday.backup"],
        run: outside_the_shell,
    },
    Command {
        usage: "restore FILE NEW",
        options: "",
        operands: 2..=2,
        about: "Make a data directory for a new server or cluster from a backup\n\
                All sessions end, with their ephemerals, and zxids go on far above the old ones.",
        examples: &["rkcli restore monday.backup /var/lib/ringkeeper"],
        run: outside_the_shell,
    },
    Command {
        usage: "verify DIR [--log-dir DIR]",
        options: "log-dir:",
        operands: 1..=1,
        about: "Check every file of a stopped server, or a backup",
        examples: &["rkcli verify /var/lib/ringkeeper", "rkcli verify monday.backup"],
        run: outside_the_shell,
    },
    Command {
        usage: "log DIR [--log-dir DIR]",
        options: "log-dir:",
        operands: 1..=1,
        about: "Print the transactions in a server's log\n\
                Each line has the time, the zxid, the session, the request and its outcome.",
        examples: &["rkcli log /var/lib/ringkeeper"],
        run: outside_the_shell,
    },
    Command {
        usage: "repair DIR NEW [--log-dir DIR]",
        options: "log-dir:",
        operands: 2..=2,
        about: "Make a data directory from what precedes the damage in a standalone server's log\n\
                It says what is given up, and only reads DIR. As after a restore, all sessions end.",
        examples: &["rkcli repair /var/lib/ringkeeper /var/lib/ringkeeper-repaired"],
        run: outside_the_shell,
    },
];

fn outside_the_shell<'a>(_: &'a mut Shell, _: &'a Arguments) -> LocalBoxFuture<'a, Outcome<Reply>> {
    Box::pin(async {
        Err(Failure::new("This does not run in the shell; run it as: rkcli COMMAND ..."))
    })
}

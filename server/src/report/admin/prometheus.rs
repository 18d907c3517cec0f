//! `/metrics`, in Prometheus's text format.

use std::fmt::{Display, Result, Write};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::Duration;

use ringkeeper_storage::files::Files;

use super::reply::{self, Reply};
use crate::VERSION;
use crate::histogram::Histogram;
use crate::report::distributions::{Distribution, distributions};
use crate::report::figures::{Figure, figures};
use crate::report::shards::Inquiry;
use crate::report::status::Role;
use crate::report::{Facts, Inspector, Usage};
use crate::time::Moment;

/// A summary's quantiles cover between one and two of these, as scrapes allow.
const WINDOW: Duration = Duration::from_secs(60);

/// The buckets that are shown, and how many recorded units make one of Prometheus's.
struct Scale(RangeInclusive<usize>, f64);

/// From 16 µs to 33 s.
const SECONDS: Scale = Scale(4..=25, 1e6);
/// From 1 ms to 9 hours.
const LONG_SECONDS: Scale = Scale(0..=25, 1e3);
const COUNTS: Scale = Scale(0..=14, 1.0);
const BYTES: Scale = Scale(12..=26, 1.0);

/// The distributions as two earlier scrapes found them.
#[derive(Default)]
pub struct Window(Mutex<([Vec<Histogram>; 2], Moment)>);

impl Window {
    /// Returns the distributions, each with what it has gained since the window began.
    fn advance(&self, server: &Inspector) -> Vec<(Distribution, Histogram)> {
        // Gathered under the lock, so that no scrape is older than what it is compared with.
        let ([older, newer], newer_at) = &mut *self.0.lock().expect("no holder panics");
        let facts = server.facts(Inquiry::Totals);
        let all = distributions(&facts);
        if facts.now - *newer_at >= WINDOW {
            *older = std::mem::replace(newer, all.iter().map(|it| it.histogram.clone()).collect());
            *newer_at = facts.now;
        }
        let starts = older.iter().cloned().chain(std::iter::repeat_with(Histogram::default));
        let gain = |(it, start): (Distribution, _)| {
            let gained = it.histogram.clone().since(&start);
            (it, gained)
        };
        all.into_iter().zip(starts).map(gain).collect()
    }
}

pub fn scrape(server: &Inspector, window: &Window) -> Reply {
    let (facts, mut out) = (server.facts(Inquiry::Totals), Text(String::new()));
    of_zookeeper(&mut out, &facts, window)
        .and_then(|()| of_state(&mut out, &facts))
        .and_then(|()| histograms(&mut out, &facts))
        .and_then(|()| of_locks(&mut out, &facts))
        .and_then(|()| of_process(&mut out, server, &facts))
        .expect("a string takes any text");
    reply::text("text/plain; version=0.0.4; charset=utf-8", out.0)
}

/// No label is ever a client's text, so none is escaped.
struct Text(String);

impl Text {
    fn family(&mut self, kind: &str, name: &str, help: &str) -> Result {
        writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}")
    }

    fn single(&mut self, kind: &str, name: &str, value: impl Display, help: &str) -> Result {
        self.family(kind, name, help)?;
        writeln!(self.0, "{name} {value}")
    }

    fn labelled(
        &mut self,
        (kind, name, help): (&str, &str, &str),
        label: &str,
        series: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> Result {
        self.family(kind, name, help)?;
        series
            .into_iter()
            .try_for_each(|(of, it)| writeln!(self.0, "{name}{{{label}=\"{of}\"}} {it}"))
    }

    /// Each series has one label, or an empty string for none.
    fn histogram(
        &mut self,
        name: &str,
        Scale(buckets, unit): Scale,
        series: &[(&str, &Histogram)],
        help: &str,
    ) -> Result {
        self.family("histogram", name, help)?;
        for (label, histogram) in series {
            let (before, alone) = match *label {
                "" => Default::default(),
                label => (format!("{label},"), format!("{{{label}}}")),
            };
            let counts = histogram.buckets();
            for bucket in buckets.clone() {
                let bound = (1u64 << bucket) as f64 / unit;
                let count: u64 = counts[..=bucket].iter().sum();
                writeln!(self.0, "{name}_bucket{{{before}le=\"{bound}\"}} {count}")?;
            }
            let (count, sum) = (histogram.count(), histogram.sum as f64 / unit);
            writeln!(self.0, "{name}_bucket{{{before}le=\"+Inf\"}} {count}")?;
            writeln!(self.0, "{name}_sum{alone} {sum}\n{name}_count{alone} {count}")?;
        }
        Ok(())
    }
}

fn of_zookeeper(out: &mut Text, facts: &Facts<'_>, window: &Window) -> Result {
    for Figure { name, meaning, value, is_counter } in figures(facts) {
        // A sample is a double, which would round the digest.
        if value.is_number() && name != "digest" {
            out.single(if is_counter { "counter" } else { "gauge" }, name, value, meaning)?;
        }
    }
    for (Distribution { name, meaning, histogram, unit }, recent) in window.advance(facts.server) {
        out.family("summary", name, meaning)?;
        for share in [0.5, 0.9, 0.99] {
            writeln!(out.0, "{name}{{quantile=\"{share}\"}} {}", recent.quantile(share) / unit)?;
        }
        let (sum, count) = (histogram.sum as f64 / unit, histogram.count());
        writeln!(out.0, "{name}_sum {sum}\n{name}_count {count}")?;
    }
    Ok(())
}

fn of_state(out: &mut Text, facts: &Facts<'_>) -> Result {
    let status = &facts.status;
    let help = "1, with the release as a label";
    out.labelled(("gauge", "ringkeeper_build_info", help), "version", [(VERSION, 1)])?;
    let is_ready = u8::from(status.why_not_ready.is_none());
    out.single("gauge", "ringkeeper_ready", is_ready, "1 while this server can commit")?;
    let help = "1 while this server takes no session and lacks only a place in the membership";
    out.single("gauge", "ringkeeper_awaits_roll", u8::from(status.awaits_roll), help)?;
    let help = "1 while this server's file and the membership differ; /ready says how";
    let disagrees = u8::from(status.disagreement.is_some());
    out.single("gauge", "ringkeeper_membership_disagreement", disagrees, help)?;
    let roles = [Role::Standalone, Role::Leader, Role::Follower, Role::Observer, Role::ReadOnly];
    let roles = roles.map(|role| (role.name(), u8::from(status.role == Some(role))));
    let help = "1 for the role that this server has";
    out.labelled(("gauge", "ringkeeper_role", help), "role", roles)?;
    let help = "Flushes over fsync.warningthresholdms";
    out.single("counter", "ringkeeper_slow_flushes_total", status.measures.slow_flushes, help)?;
    let help = "Batches of writes in which one passed a quota";
    let excesses = ["soft", "hard"].into_iter().zip(status.measures.quota_excesses);
    out.labelled(("counter", "ringkeeper_quota_excesses_total", help), "limit", excesses)?;
    let help = "On a leader, the committed entries that a connected member lacks";
    let lags = status.links.iter().filter_map(|&(id, lag)| Some((id, lag?)));
    out.labelled(("gauge", "ringkeeper_member_lag_entries", help), "member", lags)
}

fn histograms(out: &mut Text, facts: &Facts<'_>) -> Result {
    let (reads, writes) = (facts.merged(|it| &it.reads), facts.merged(|it| &it.writes));
    let (requests, measures) =
        ([("kind=\"read\"", &reads), ("kind=\"write\"", &writes)], &facts.status.measures);
    let help = "From reading a request until its reply is ready to send";
    out.histogram("ringkeeper_request_duration_seconds", SECONDS, &requests, help)?;
    for (name, histogram, help) in [
        ("flush", &measures.flush_time, "Writing and flushing one group of the log"),
        ("commit", &measures.commit_time, "From submitting a batch of writes until it is applied"),
        ("election", &measures.election_time, "From losing a leader until the next is known"),
        ("snapshot", &measures.snapshot_time, "Writing a snapshot, and purging behind it"),
    ] {
        let name = format!("ringkeeper_{name}_duration_seconds");
        out.histogram(&name, SECONDS, &[("", histogram)], help)?;
    }
    let help = "Entries, each a batch of writes, that share a flush";
    out.histogram("ringkeeper_group_entries", COUNTS, &[("", &measures.group_entries)], help)?;
    let help = "Bytes that share a flush";
    out.histogram("ringkeeper_group_bytes", BYTES, &[("", &measures.group_bytes)], help)?;
    let queues = [
        ("queue=\"uncommitted_batches\"", &measures.uncommitted_batches),
        ("queue=\"unapplied_entries\"", &measures.unapplied_entries),
        ("queue=\"unpublished_changes\"", &measures.unpublished_changes),
    ];
    out.histogram("ringkeeper_queue_depth", COUNTS, &queues, "A queue's length as a flush ends")
}

fn of_locks(out: &mut Text, facts: &Facts<'_>) -> Result {
    let locks = facts.server.board.notes().holds.figures(facts.now);
    for (name, histogram, help) in [
        ("wait", &locks.waits, "From joining a lock's queue until it is granted"),
        ("hold", &locks.holds, "From the grant of a lock until its release"),
    ] {
        let name = format!("ringkeeper_lock_{name}_duration_seconds");
        out.histogram(&name, LONG_SECONDS, &[("", histogram)], help)?;
    }
    let help = "Clients that hold a lock, and that wait for one";
    let states = [("holding", locks.holders), ("waiting", locks.waiters)];
    out.labelled(("gauge", "ringkeeper_lock_contenders", help), "state", states)?;
    let (longest, help) =
        (locks.longest_hold.as_secs_f64(), "The oldest hold that keeps someone waiting");
    out.single("gauge", "ringkeeper_lock_longest_hold_seconds", longest, help)
}

fn of_process(out: &mut Text, server: &Inspector, facts: &Facts<'_>) -> Result {
    let Usage { cpu, resident_bytes: resident, open_files: open, max_files: max } =
        facts.server.host.usage();
    let started = facts.wall_ms_of(Moment::START) / 1000;
    out.single("counter", "process_cpu_seconds_total", cpu.as_secs_f64(), "CPU time used")?;
    out.single("gauge", "process_resident_memory_bytes", resident, "Memory in use")?;
    let help = "About what the tree takes of the memory";
    out.single("gauge", "ringkeeper_tree_memory_bytes", facts.status.totals.footprint(), help)?;
    if let Some(allowance) = server.config.memory.tree_allowance() {
        let help = "What it may take, before writes that add to it are refused";
        out.single("gauge", "ringkeeper_tree_memory_allowance_bytes", allowance, help)?;
    }
    out.single(
        "gauge",
        "ringkeeper_cores_in_use",
        facts.shards.len(),
        "Cores that serve connections",
    )?;
    out.single("gauge", "process_start_time_seconds", started, "The start, in Unix time")?;
    out.single("gauge", "process_open_fds", open, "Open files and sockets")?;
    out.single("gauge", "process_max_fds", max, "The limit on open files and sockets")?;
    let Files { disk, snapshot_dir, log_dir } = &server.files;
    let dirs = [("dataDir", snapshot_dir), ("dataLogDir", log_dir)].into_iter();
    let free = dirs.filter_map(|(key, dir)| Some((key, disk.volume(dir).ok()?.available_bytes)));
    let help = "Room left for a directory";
    out.labelled(("gauge", "ringkeeper_disk_free_bytes", help), "directory", free)?;
    out.family("gauge", "ringkeeper_io_backend", "1, with what writes each kind of file")?;
    ["log", "bulk"].into_iter().zip(server.uses_io_uring).try_for_each(|(files, uses_it)| {
        let backend = if uses_it { "io_uring" } else { "threads" };
        writeln!(out.0, "ringkeeper_io_backend{{files=\"{files}\",backend=\"{backend}\"}} 1")
    })
}

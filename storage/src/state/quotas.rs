//! Counting and limiting what subtrees hold. The figures live in the quota nodes' own data.

use std::fmt;

use ringkeeper_protocol::quota::{self, Figures, LIMITS, MEASURES, STATS, UNLIMITED};

use super::limits::MAX_QUOTA_TEXT_BYTES;
use super::nodes::Nodes;
use super::subtrees::{Usage, sum};
use super::trie::Trie;
use crate::tree::Node;

/// A write that passed a soft limit, or was refused by a hard one.
#[derive(Debug)]
pub struct Excess {
    pub path: String,
    pub is_hard: bool,
    measure: &'static str,
    usage: i64,
    limit: i64,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Excess { path, measure, usage, limit, .. } = self;
        let (outcome, kind) = if self.is_hard { ("refused", "hard") } else { ("allowed", "soft") };
        write!(
            f,
            "{outcome} a write that takes {path:?} to {measure}={usage}, over its {kind} quota of \
             {limit}; delete from it, or raise the limit with setquota"
        )
    }
}

/// The paths that have a quota's limits node.
#[derive(Clone, Debug, Default)]
pub(super) struct Limited(Trie<Quotas>);

/// Whether a path has a quota, and how many lie at it or below.
#[derive(Clone, Copy, Default, PartialEq)]
struct Quotas {
    is_here: bool,
    here_or_below: isize,
}

impl Limited {
    /// Notes that the node at `path`, which may be any node, has come or gone.
    #[inline]
    pub fn note(&mut self, path: &str, exists: bool) {
        let Some(limited) = quota::limited_by(path, LIMITS) else { return };
        self.0.edit_along(limited, |so_far, old| Quotas {
            is_here: if so_far.len() == limited.len() { exists } else { old.is_here },
            here_or_below: old.here_or_below + if exists { 1 } else { -1 },
        });
    }

    #[inline]
    fn nearest<'a>(&self, path: &'a str) -> Option<&'a str> {
        if self.0.is_empty() {
            return None;
        }
        self.0.along(path).filter(|(_, quotas)| quotas.is_here).last().map(|(limited, _)| limited)
    }
}

/// Whether `data` is more than the node at `path` may hold, because that is a quota's.
#[inline]
pub(super) fn is_overlong(path: &str, data: Option<&[u8]>) -> bool {
    data.is_some_and(|data| data.len() > MAX_QUOTA_TEXT_BYTES)
        && [LIMITS, STATS].iter().any(|name| quota::limited_by(path, name).is_some())
}

/// The values of `keys` in a quota's node. Text that was stored overlong is read only in part.
fn figures<const N: usize>(node: &Node, keys: [&str; N], has_limits: bool) -> [i64; N] {
    let mut data = node.data().unwrap_or_default();
    if has_limits && data.len() > MAX_QUOTA_TEXT_BYTES {
        // A number that was cut short would be a lower limit.
        let end = data[..=MAX_QUOTA_TEXT_BYTES].iter().rposition(|byte| b",;".contains(byte));
        data = &data[..end.unwrap_or(0)];
    }
    let mut values = [UNLIMITED; N];
    for (key, value) in Figures::pairs(&String::from_utf8_lossy(data)) {
        if let Some(place) = keys.iter().position(|sought| *sought == key) {
            values[place] = value;
        }
    }
    values
}

fn usage_in(stats: &Node, has_limits: bool) -> Usage {
    figures(stats, MEASURES.map(|(measure, _)| measure), has_limits)
}

fn with_usage(stats: &Node, [count, bytes]: Usage) -> Node {
    stats.with_data(format!("count={count},bytes={bytes}").as_bytes())
}

/// Version 1 of the rules keeps whatever else a client has written there.
fn with_usage_and_other_keys(stats: &Node, usage: Usage) -> Node {
    let mut all = Figures::parse(stats.data().unwrap_or_default());
    all.0.extend(MEASURES.map(|(measure, _)| measure.into()).into_iter().zip(usage));
    stats.with_data(all.to_string().as_bytes())
}

impl Nodes {
    /// The nearest path at or above `path` that has a quota, and its stats node.
    #[inline]
    fn quota_over<'a>(&self, path: &'a str) -> Option<(&'a str, &Node)> {
        let limited = self.limited.nearest(path)?;
        Some((limited, self.tree.get(&quota::node_for(limited, STATS))?))
    }

    /// The worst limit that `path`'s quota would be over after `growth`.
    pub(super) fn excess(&self, path: &str, growth: Usage, has_limits: bool) -> Option<Excess> {
        let (limited, stats) = self.quota_over(path)?;
        let limits = self.tree.get(&quota::node_for(limited, LIMITS))?;
        let usage = sum(usage_in(stats, has_limits), growth);
        let changed = (0..MEASURES.len()).filter(|&place| growth[place] != 0);
        let checks = changed.flat_map(|place| {
            let (measure, hard) = MEASURES[place];
            let [soft, hard] = figures(limits, [measure, hard], has_limits);
            [(false, measure, usage[place], soft), (true, measure, usage[place], hard)]
        });
        let passed = checks.filter(|&(.., usage, limit)| limit > UNLIMITED && usage > limit);
        let (is_hard, measure, usage, limit) = passed.max_by_key(|(is_hard, ..)| *is_hard)?;
        Some(Excess { path: limited.into(), is_hard, measure, usage, limit })
    }

    /// The next version of the stats node that counts `path`, if there is one.
    #[inline]
    pub(super) fn charged(&self, path: &str, growth: Usage, has_limits: bool) -> Option<Node> {
        let (_, stats) = self.quota_over(path).filter(|_| growth != [0, 0])?;
        let usage = sum(usage_in(stats, has_limits), growth);
        Some(match has_limits {
            true => with_usage(stats, usage),
            false => with_usage_and_other_keys(stats, usage),
        })
    }

    /// If `path` is a stats node, a version of it that holds a fresh count of its subtree.
    #[inline]
    pub(super) fn recounted(&mut self, path: &str) -> Option<Node> {
        let limited = quota::limited_by(path, STATS)?;
        let top = self.tree.get(limited).map_or([0, 0], |top| [1, top.data_len() as i64]);
        Some(with_usage(self.tree.get(path)?, sum(top, self.subtrees.below(limited))))
    }

    /// For a tree that was put together without [`Self::charged`].
    pub(crate) fn recount_quotas(&mut self) {
        let nodes = self.tree.subtree(quota::ROOT);
        let limited = nodes.filter_map(|node| quota::limited_by(node.path(), LIMITS));
        let stats: Vec<_> = limited.map(|limited| quota::node_for(limited, STATS)).collect();
        for node in stats.iter().filter_map(|stats| self.recounted(stats)).collect::<Vec<_>>() {
            self.put(&node);
        }
    }
}

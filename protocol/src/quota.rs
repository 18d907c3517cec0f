//! Quotas are ordinary nodes: `/zookeeper/quota/<path>/zookeeper_limits`, and the usage beside it.

use std::collections::BTreeMap;
use std::fmt;

pub const ROOT: &str = "/zookeeper/quota";
pub const LIMITS: &str = "zookeeper_limits";
pub const STATS: &str = "zookeeper_stats";
pub const UNLIMITED: i64 = -1;
/// The key of each usage, which is also that of its soft limit, and the key of its hard limit.
pub const MEASURES: [(&str, &str); 2] = [("count", "countHardLimit"), ("bytes", "byteHardLimit")];

/// The path of `limited`'s node called `name`, which is [`LIMITS`] or [`STATS`].
pub fn node_for(limited: &str, name: &str) -> String {
    format!("{ROOT}{limited}/{name}")
}

/// The reverse of [`node_for`].
#[inline]
pub fn limited_by<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let limited = path.strip_prefix(ROOT)?.strip_suffix(name)?.strip_suffix('/')?;
    limited.starts_with('/').then_some(limited)
}

/// The text of a limits or stats node. Clients write it, so whatever is not a number is no limit.
#[derive(Default)]
pub struct Figures(pub BTreeMap<String, i64>);

impl Figures {
    pub fn parse(data: &[u8]) -> Self {
        let text = String::from_utf8_lossy(data);
        Figures(Figures::pairs(&text).map(|(key, value)| (key.to_owned(), value)).collect())
    }

    /// The keys and values in `text`. Of two with one key, the later counts.
    pub fn pairs(text: &str) -> impl Iterator<Item = (&str, i64)> {
        let pairs =
            text.split([',', ';']).filter_map(|pair| pair.trim_end_matches('=').split_once('='));
        pairs.map(|(key, value)| (key.trim(), value.trim().parse().unwrap_or(UNLIMITED)))
    }

    pub fn get(&self, key: &str) -> i64 {
        self.0.get(key).copied().unwrap_or(UNLIMITED)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others = self.0.iter().filter(|(key, _)| !matches!(key.as_str(), "count" | "bytes"));
        let others: String = others.map(|(key, value)| format!(";{key}={value}")).collect();
        // The stray `=` makes servers from before hard limits stop reading there.
        let separator = if others.is_empty() { "" } else { "=" };
        write!(f, "count={},bytes={}{separator}{others}", self.get("count"), self.get("bytes"))
    }
}

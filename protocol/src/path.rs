//! The rules for node paths.

pub const ROOT: &str = "/";
/// The node that holds an ensemble's membership.
pub const CONFIG: &str = "/zookeeper/config";
/// The nodes that every tree has and nobody may delete, parents first.
pub const BUILT_IN: [&str; 4] = [ROOT, "/zookeeper", CONFIG, "/zookeeper/quota"];

pub fn is_valid(path: &str) -> bool {
    let Some(below_root) = path.strip_prefix('/') else { return false };
    let mut segments = below_root.as_bytes().split(|&byte| byte == b'/');
    below_root.is_empty()
        || (!segments.any(|segment| matches!(segment, b"" | b"." | b".."))
            && !below_root.chars().any(is_forbidden))
}

/// ZooKeeper tests UTF-16 units, so its ban on surrogates covers everything above U+FFFF.
fn is_forbidden(character: char) -> bool {
    matches!(u32::from(character), 0..=0x1f | 0x7f..=0x9f | 0xd800..=0xf8ff | 0xfff0..)
}

/// The text before the last slash, which is empty for a child of the root.
pub fn parent(path: &str) -> Option<&str> {
    path.bytes().rposition(|byte| byte == b'/').map(|slash| &path[..slash])
}

/// The text after the last slash.
pub fn name(path: &str) -> &str {
    parent(path).map_or(path, |parent| &path[parent.len() + 1..])
}

/// Resolves the empty string, which is the root's second name.
pub fn canonical(path: &str) -> &str {
    if path.is_empty() { ROOT } else { path }
}

/// The nodes above a valid path, nearest first.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let first = if path == ROOT { None } else { parent(path) };
    std::iter::successors(first, |&above| parent(above)).map(canonical)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validity() {
        for good in ["/", "/a", "/a/b", "/...", "/.a", "/a b", "/配置", "/\u{a0}", "/\u{f900}"] {
            assert!(is_valid(good), "{good:?}");
        }
        let shapes = ["", "a", "/a/", "//", "//a", "/.", "/a/..", "/./a"];
        let characters = ["/\0", "/\n", "/\u{7f}", "/\u{9f}", "/\u{e000}", "/\u{fffd}", "/😀"];
        for bad in shapes.into_iter().chain(characters) {
            assert!(!is_valid(bad), "{bad:?}");
        }
    }

    #[test]
    fn ancestors_end_at_the_root() {
        assert_eq!(ancestors("/a/b/c").collect::<Vec<_>>(), ["/a/b", "/a", "/"]);
        assert_eq!(ancestors("/").count(), 0);
    }
}

//! The rules for node paths.

pub const ROOT: &str = "/";
/// The node that holds an ensemble's membership.
pub const CONFIG: &str = "/zookeeper/config";
/// The nodes that every tree has and nobody may delete, parents first.
pub const BUILT_IN: [&str; 4] = [ROOT, "/zookeeper", CONFIG, "/zookeeper/quota"];

pub fn is_valid(path: &str) -> bool {
    let Some(below_root) = path.strip_prefix('/') else { return false };
    if is_plain(path.as_bytes()) {
        return true;
    }
    let mut segments = below_root.as_bytes().split(|&byte| byte == b'/');
    below_root.is_empty()
        || (!segments.any(|segment| matches!(segment, b"" | b"." | b".."))
            && !below_root.chars().any(is_forbidden))
}

/// Whether all is printable ASCII, and every slash starts a name that starts with no dot. Most paths
/// are like that, and with no early exit the compiler checks many bytes at once.
fn is_plain(path: &[u8]) -> bool {
    let is_fine = |(&byte, &next): (&u8, &u8)| {
        (b' '..=b'~').contains(&next) & !((byte == b'/') & ((next == b'/') | (next == b'.')))
    };
    path.last() != Some(&b'/')
        && path.iter().zip(&path[1..]).fold(true, |all, pair| all & is_fine(pair))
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
    fn every_short_path_follows_the_rules() {
        let alphabet = ["/", ".", "a", "\x1f", "\x7f", "é"];
        let mut paths = vec![String::from(ROOT)];
        for _ in 0..6 {
            paths =
                paths.iter().flat_map(|path| alphabet.map(|it| format!("{path}{it}"))).collect();
            for path in &paths {
                let has_bad_name = path[1..].split('/').any(|name| ["", ".", ".."].contains(&name));
                let expected = !has_bad_name && !path.contains(['\x1f', '\x7f']);
                assert_eq!(is_valid(path), expected, "{path:?}");
            }
        }
    }

    #[test]
    fn ancestors_end_at_the_root() {
        assert_eq!(ancestors("/a/b/c").collect::<Vec<_>>(), ["/a/b", "/a", "/"]);
        assert_eq!(ancestors("/").count(), 0);
    }
}

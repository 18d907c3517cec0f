//! Splitting a line as zkCli does: quotes group only at the start of a word, and nothing escapes.
//! So `{"a":1}` and `C:\dir` need no quoting.

use crate::failure::{Failure, Outcome};

/// One word of a line, without its quotes.
#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    pub text: String,
    /// A quoted word is never an option.
    pub quoted: bool,
}

impl Word {
    pub fn bare(text: String) -> Self {
        Self { text, quoted: false }
    }
}

pub fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with('#')
}

pub fn split(line: &str) -> Outcome<Vec<Word>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii();
    while let Some(first) = rest.chars().next() {
        let quoted = matches!(first, '"' | '\'');
        let (text, after) = if quoted {
            rest[1..]
                .split_once(first)
                .ok_or_else(|| Failure::new(format!("The quote {first} is never closed")))?
        } else {
            rest.split_once(|next: char| next.is_ascii_whitespace()).unwrap_or((rest, ""))
        };
        words.push(Word { text: text.to_owned(), quoted });
        rest = after.trim_ascii_start();
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_like_zkcli() {
        let cases: [(&str, &[&str]); 5] = [
            ("  set\t/a  b \r", &["set", "/a", "b"]),
            (r#"set /a "two words" '' 'say "hi"'"#, &["set", "/a", "two words", "", r#"say "hi""#]),
            (r#"set /a {"k":"it's"}"#, &["set", "/a", r#"{"k":"it's"}"#]),
            (r"set /a C:\new", &["set", "/a", r"C:\new"]),
            ("set /a 你好\u{3000}世界", &["set", "/a", "你好\u{3000}世界"]),
        ];
        for (line, expected) in cases {
            assert_eq!(
                split(line).unwrap().iter().map(|word| &word.text).collect::<Vec<_>>(),
                expected
            );
        }
        assert!(split("set /a 'open").is_err());
    }
}

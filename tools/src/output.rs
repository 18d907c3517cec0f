//! All output goes through here, so that nothing from the server can drive a terminal.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};

/// A command's answer, in both forms.
pub struct Reply {
    text: Vec<u8>,
    /// For standard error, after the text.
    note: String,
    json: Value,
}

impl Reply {
    pub fn new(json: Value) -> Self {
        Self { text: Vec::new(), note: String::new(), json }
    }

    pub fn done() -> Self {
        Self::new(json!({}))
    }

    pub fn text(mut self, text: impl AsRef<[u8]>) -> Self {
        self.text.extend_from_slice(text.as_ref());
        self
    }

    pub fn line(self, line: impl AsRef<[u8]>) -> Self {
        self.text(line).text("\n")
    }

    pub fn lines(self, lines: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        lines.into_iter().fold(self, Self::line)
    }

    pub fn note(self, note: String) -> Self {
        Self { note, ..self }
    }

    pub fn field(mut self, key: &str, value: Value) -> Self {
        self.json[key] = value;
        self
    }
}

/// Prints as text or as JSON.
#[derive(Clone, Copy)]
pub struct Output {
    json: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    /// What goes to standard output.
    pub fn render(self, reply: Reply) -> Vec<u8> {
        if self.json { format!("{}\n", reply.json).into_bytes() } else { reply.text }
    }

    pub fn reply(self, mut reply: Reply) -> Outcome<()> {
        let note = std::mem::take(&mut reply.note);
        write(io::stdout().lock(), &self.render(reply))?;
        if !self.json {
            self.note(&note);
        }
        Ok(())
    }

    pub fn note(self, note: &str) {
        if !note.is_empty() {
            // There is nowhere left to report that standard error is broken.
            let _ = write(io::stderr().lock(), format!("{note}\n").as_bytes());
        }
    }

    /// Returns the exit status.
    pub fn failure(self, failure: &Failure) -> u8 {
        self.note(&failure.message);
        if self.json && !failure.message.is_empty() {
            // The exit status and standard error have reported it already.
            let _ =
                self.reply(Reply::new(json!({ "error": failure.message, "code": failure.code })));
        }
        failure.status
    }
}

fn write(mut stream: impl Write + IsTerminal, bytes: &[u8]) -> io::Result<()> {
    if stream.is_terminal() {
        stream.write_all(printable(bytes).as_bytes())?;
    } else {
        stream.write_all(bytes)?;
    }
    stream.flush()
}

/// Escapes what a terminal would act on, except newline and tab. JSON stays valid JSON.
pub fn printable(bytes: &[u8]) -> String {
    let reorders_text =
        |character| matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if (character.is_control() && !matches!(character, '\n' | '\t'))
                || reorders_text(character)
            {
                let _ = write!(text, "\\u{:04x}", u32::from(character));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_controls_and_keeps_text() {
        assert_eq!(
            printable("中文\té\n\x1b[2J\r\u{9b}\u{202e}".as_bytes()),
            "中文\té\n\\u001b[2J\\u000d\\u009b\\u202e"
        );
        assert_eq!(printable(b"a\xff\x9b"), "a\\xff\\x9b");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_control_survives(bytes: Vec<u8>) {
            prop_assert!(printable(&bytes).chars().all(|c| !c.is_control() || c == '\n' || c == '\t'));
        }

        #[test]
        fn json_keeps_its_meaning(characters: Vec<char>) {
            let value = json!(String::from_iter(characters));
            prop_assert_eq!(serde_json::from_str::<Value>(&printable(value.to_string().as_bytes())).unwrap(), value);
        }
    }
}

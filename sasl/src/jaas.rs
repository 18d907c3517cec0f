//! A JAAS file. Any word in it may be a password, so errors quote none.
//!
//! ```text
//! Server {
//!     org.apache.zookeeper.server.auth.DigestLoginModule required
//!     user_ann="secret";
//! };
//! ```

use std::collections::BTreeMap;
use std::io::Read;
use std::iter::Peekable;
use std::str::Chars;

use ringkeeper_tls::Secret;

use crate::Outcome;

/// The key that names the file.
pub const KEY: &str = "java.security.auth.login.config";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Each user's password.
pub type Users = BTreeMap<String, Secret>;

/// The options of one section's login modules.
#[derive(Debug, Default)]
pub struct Section {
    pub is_kerberos: bool,
    /// From the options `user_NAME`.
    pub users: Users,
    /// The others, by their names in lower case.
    options: BTreeMap<String, Secret>,
}

impl Section {
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(&name.to_ascii_lowercase()).map(Secret::expose)
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.option(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// Reads a section of the file that [`KEY`] names.
pub fn read(location: &str, section: &str) -> Outcome<Option<Section>> {
    // Java takes a URL too, and a leading `=` to mean this file and no other.
    let path = location.trim_start_matches('=').trim_start_matches("file:");
    let bytes = read_small_file(path)?;
    let text =
        str::from_utf8(&bytes).map_err(|_| format!("{path} is not UTF-8; save it as that"))?;
    parse(text, section).map_err(|why| format!("{path}, {why}"))
}

pub(crate) fn read_small_file(path: &str) -> Outcome<Vec<u8>> {
    let (file, mut bytes) = (std::fs::File::open(path), Vec::new());
    match file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
        Ok(count) if count as u64 == MAX_FILE_BYTES => {
            Err(format!("{path} is over 1 MiB; is it the right file?"))
        }
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("cannot read {path}: {error}; check the path")),
    }
}

/// One word or mark of the file.
#[derive(Clone, PartialEq)]
enum Token {
    /// Quoted or not.
    Text(String),
    Mark(char),
    End,
}

/// What is left of the file, and the line that it starts on.
struct Parser<'a> {
    characters: Peekable<Chars<'a>>,
    line: usize,
}

/// `None` if the file has no such section. An error begins with the number of its line.
pub fn parse(text: &str, section: &str) -> Outcome<Option<Section>> {
    let characters = text.trim_start_matches('\u{feff}').chars().peekable();
    let mut parser = Parser { characters, line: 1 };
    parser.file(section).map_err(|why| format!("line {}: {why}", parser.line))
}

impl Parser<'_> {
    fn file(&mut self, wanted: &str) -> Outcome<Option<Section>> {
        let mut found = None;
        loop {
            let is_wanted = match self.token()? {
                Token::End => return Ok(found),
                Token::Text(name) => name.eq_ignore_ascii_case(wanted),
                Token::Mark(_) => return Err("expected the name of a section".into()),
            };
            if is_wanted && found.is_some() {
                return Err(format!("this is a second {wanted} section; merge the two"));
            }
            self.expect('{')?;
            let mut section = is_wanted.then(Section::default);
            while self.module(section.as_mut())? {}
            self.expect(';')?;
            found = found.or(section);
        }
    }

    /// Reads a module's entry, or says false at the end of the section.
    fn module(&mut self, mut section: Option<&mut Section>) -> Result<bool, String> {
        let class = match self.token()? {
            Token::Mark('}') => return Ok(false),
            Token::Text(class) => class,
            _ => return Err("expected a login module's class, or }".into()),
        };
        if let Some(section) = &mut section {
            section.is_kerberos |= class.ends_with("Krb5LoginModule");
        }
        let flags = ["required", "requisite", "sufficient", "optional"];
        if !matches!(self.token()?, Token::Text(flag) if flags.contains(&&*flag.to_lowercase())) {
            return Err("expected `required` after the login module's class".into());
        }
        loop {
            let key = match self.token()? {
                Token::Mark(';') => return Ok(true),
                Token::Text(key) => key,
                _ => return Err("expected an option, or ; after the last one".into()),
            };
            self.expect('=')?;
            let Token::Text(value) = self.token()? else {
                return Err("expected a value in double quotes".into());
            };
            let Some(section) = &mut section else { continue };
            // Taken literally, the name of Java's property would become the password.
            if value.split_once("${").is_some_and(|(_, rest)| rest.contains('}')) {
                return Err("${...} is not expanded; write the value itself".into());
            }
            match key.strip_prefix("user_") {
                Some(name) => section.users.insert(name.into(), value.into()),
                None => section.options.insert(key.to_ascii_lowercase(), value.into()),
            };
        }
    }

    fn expect(&mut self, mark: char) -> Result<(), String> {
        (self.token()? == Token::Mark(mark)).then_some(()).ok_or(format!("expected {mark}"))
    }

    fn next_if(&mut self, is_wanted: impl FnOnce(&char) -> bool) -> Option<char> {
        self.characters.next_if(is_wanted).inspect(|&it| self.line += usize::from(it == '\n'))
    }

    fn token(&mut self) -> Result<Token, String> {
        const MARKS: &str = "{};=";
        loop {
            match self.next_if(|_| true) {
                None => return Ok(Token::End),
                Some('/') => self.comment()?,
                Some('"') => return self.quoted().map(Token::Text),
                Some(mark) if MARKS.contains(mark) => return Ok(Token::Mark(mark)),
                Some(space) if space.is_whitespace() => {}
                Some(first @ ('#' | '\'')) => {
                    return Err(format!("{first} means nothing here; use // and double quotes"));
                }
                Some(first) => {
                    let goes_on = |&it: &char| !it.is_whitespace() && !"{};=/\"".contains(it);
                    let rest = std::iter::from_fn(|| self.next_if(goes_on));
                    return Ok(Token::Text([first].into_iter().chain(rest).collect()));
                }
            }
        }
    }

    fn comment(&mut self) -> Result<(), String> {
        match self.next_if(|it| "/*".contains(*it)) {
            Some('/') => while self.next_if(|it| !"\r\n".contains(*it)).is_some() {},
            Some(_) => loop {
                let character = self.next_if(|_| true).ok_or("a comment lacks its */")?;
                if character == '*' && self.next_if(|it| *it == '/').is_some() {
                    break;
                }
            },
            None => return Err("a value with a / needs double quotes".into()),
        }
        Ok(())
    }

    /// With the escapes of Java's `StreamTokenizer`.
    fn quoted(&mut self) -> Result<String, String> {
        const UNCLOSED: &str = "a value lacks its closing quote";
        let mut text = String::new();
        loop {
            text.push(match self.next_if(|it| !"\r\n".contains(*it)).ok_or(UNCLOSED)? {
                '"' => return Ok(text),
                '\\' => match self.next_if(|_| true).ok_or(UNCLOSED)? {
                    first @ '0'..='7' => {
                        let more = std::iter::from_fn(|| self.next_if(|it| it.is_digit(8)));
                        let digits =
                            [first].into_iter().chain(more.take(if first < '4' { 2 } else { 1 }));
                        digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')).into()
                    }
                    letter => "abtnvfr".find(letter).map_or(letter, |at| (7 + at as u8).into()),
                },
                plain => plain,
            });
        }
    }
}

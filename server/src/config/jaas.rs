//! The users in a JAAS file. Any word in it may be a password, so errors quote none.
//!
//! ```text
//! Server {
//!     org.apache.zookeeper.server.auth.DigestLoginModule required
//!     user_ann="secret";
//! };
//! ```

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use ringkeeper_tls::Secret;

/// Each user's password.
pub type Users = BTreeMap<String, Secret>;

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
pub fn parse(text: &str, section: &str) -> Result<Option<Users>, String> {
    let characters = text.trim_start_matches('\u{feff}').chars().peekable();
    let mut parser = Parser { characters, line: 1 };
    parser.file(section).map_err(|why| format!("line {}: {why}", parser.line))
}

impl Parser<'_> {
    fn file(&mut self, wanted: &str) -> Result<Option<Users>, String> {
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
            let mut users = is_wanted.then(Users::new);
            while self.module(users.as_mut())? {}
            self.expect(';')?;
            found = found.or(users);
        }
    }

    /// Reads a module's entry, or says false at the end of the section.
    fn module(&mut self, mut users: Option<&mut Users>) -> Result<bool, String> {
        let class = match self.token()? {
            Token::Mark('}') => return Ok(false),
            Token::Text(class) => class,
            _ => return Err("expected a login module's class, or }".into()),
        };
        if users.is_some() && class.ends_with("Krb5LoginModule") {
            return Err("Kerberos (Krb5LoginModule) is not supported; use DigestLoginModule, or \
                        TLS client certificates"
                .into());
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
            if let (Some(users), Some(name)) = (&mut users, key.strip_prefix("user_")) {
                // Taken literally, the name of Java's property would become the password.
                if value.split_once("${").is_some_and(|(_, rest)| rest.contains('}')) {
                    return Err("${...} is not expanded; write the password itself".into());
                }
                users.insert(name.into(), value.into());
            }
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

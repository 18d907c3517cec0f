//! DIGEST-MD5 (RFC 2831), as ZooKeeper's clients speak it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringkeeper_tls::Secret;
use subtle::ConstantTimeEq;

use crate::jaas::Users;
use crate::{Exchange, Outcome, Step};

const REALM: &str = "zk-sasl-md5";
const URI: &str = "zookeeper/zk-sasl-md5";
/// The RFC's limit.
const MAX_RESPONSE_BYTES: usize = 4096;
const MALFORMED: &str = "its response is not DIGEST-MD5's answer to this server's challenge";

/// The first byte of every GSS-API exchange.
const KERBEROS_TOKEN: u8 = 0x60;

/// The server's side, which is good for one response.
pub struct Challenge {
    users: Arc<Users>,
    nonce: String,
    is_sent: bool,
}

impl Exchange for Challenge {
    fn step(&mut self, token: &[u8]) -> Outcome<Step> {
        if std::mem::replace(&mut self.is_sent, true) {
            return self.verify(token);
        }
        if token.first() == Some(&KERBEROS_TOKEN) {
            return Err("it uses Kerberos, and the JAAS file has only passwords".into());
        }
        let nonce = &self.nonce;
        Step::more(format!("realm=\"{REALM}\",nonce=\"{nonce}\",charset=utf-8,algorithm=md5-sess"))
    }
}

impl Challenge {
    pub fn new(users: Arc<Users>, random: u128) -> Self {
        Challenge { users, nonce: format!("{random:032x}"), is_sent: false }
    }

    /// An error names only a user who exists, since a mistyped name may be a password.
    fn verify(&self, response: &[u8]) -> Outcome<Step> {
        let fields = parse(response).ok_or(MALFORMED)?;
        let field = |name: &str| fields.get(name.as_bytes()).map(Vec::as_slice);
        let is = |name, wanted: &str| field(name) == Some(wanted.as_bytes());
        let (Some(user), Some(uri), Some(_), Some(answer)) =
            (field("username"), field("digest-uri"), field("cnonce"), field("response"))
        else {
            return Err(MALFORMED.into());
        };
        let is_for_us = is("nonce", &self.nonce)
            && is("nc", "00000001")
            && is("realm", REALM)
            && uri.eq_ignore_ascii_case(URI.as_bytes())
            && (is("qop", "auth") || field("qop").is_none());
        if !is_for_us {
            return Err(MALFORMED.into());
        }
        let user: String = match field("charset") {
            Some(_) => String::from_utf8_lossy(user).into(),
            None => user.iter().copied().map(char::from).collect(),
        };
        let password = self.users.get(&user);
        // Worked out for an unknown user too, so that the time taken does not tell.
        let sign = signer(&user, password.map_or("", |known| known.expose()), &fields);
        match (password, bool::from(sign("AUTHENTICATE").as_bytes().ct_eq(answer))) {
            (None, _) => Err("its user is not in the JAAS file".into()),
            (_, false) => Err(format!("it gave the wrong password for {user:?}")),
            // The reply shows the client that the server knows the password too.
            (_, true) => {
                Ok(Step { reply: Some(format!("rspauth={}", sign("")).into()), proved: Some(user) })
            }
        }
    }
}

/// The client's side.
pub(crate) struct Response {
    pub user: String,
    pub password: Secret,
    /// What the server must answer, once the response is sent.
    pub proof: Option<String>,
}

impl Exchange for Response {
    fn step(&mut self, token: &[u8]) -> Outcome<Step> {
        let fields = parse(token).unwrap_or_default();
        let field = |name: &str| fields.get(name.as_bytes()).map(|it| String::from_utf8_lossy(it));
        if let Some(proof) = &self.proof {
            let step = Step { reply: None, proved: Some(URI.into()) };
            let why = "the server did not accept the password, or does not know it";
            return field("rspauth").filter(|it| it == proof).map(|_| step).ok_or(why.into());
        }
        let Some(nonce) = field("nonce") else {
            return if token.is_empty() {
                Step::more([])
            } else {
                Err("the server's challenge is not DIGEST-MD5's".into())
            };
        };
        let quote = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
        let (user, nonce, own_nonce) = (quote(&self.user), quote(&nonce), rand::random::<u128>());
        let response = format!(
            "charset=utf-8,username=\"{user}\",realm=\"{REALM}\",nonce=\"{nonce}\",nc=00000001,\
             cnonce=\"{own_nonce:032x}\",digest-uri=\"{URI}\",qop=auth"
        );
        let fields = parse(response.as_bytes()).ok_or("the user's name is too long")?;
        let sign = signer(&self.user, self.password.expose(), &fields);
        self.proof = Some(sign(""));
        Step::more(format!("{response},response={}", sign("AUTHENTICATE")))
    }
}

/// A response's values, by their names in lower case.
type Fields = BTreeMap<Vec<u8>, Vec<u8>>;

/// The RFC's digest, which differs between client and server only in the method.
fn signer<'a>(user: &str, password: &str, fields: &'a Fields) -> impl Fn(&str) -> String + use<'a> {
    let field = |name: &str| fields.get(name.as_bytes()).map(Vec::as_slice);
    let [realm, nonce, count, own_nonce, uri] = ["realm", "nonce", "nc", "cnonce", "digest-uri"]
        .map(|name| field(name).unwrap_or_default());
    let hash = |parts: &[&[u8]]| md5::compute(parts.join(&b':'));
    let secret = hash(&[&narrowest(user), realm, &narrowest(password)]);
    let key: Vec<_> = [&secret[..], nonce, own_nonce].into_iter().chain(field("authzid")).collect();
    let key = format!("{:x}", hash(&key));
    move |method| {
        let request = format!("{:x}", hash(&[method.as_bytes(), uri]));
        format!(
            "{:x}",
            hash(&[key.as_bytes(), nonce, count, own_nonce, b"auth", request.as_bytes()])
        )
    }
}

/// The RFC hashes text as Latin-1 if all of it fits.
fn narrowest(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

/// `name=value` or `name="value"`, separated by commas. No name may come twice.
fn parse(response: &[u8]) -> Option<Fields> {
    let mut bytes = response.iter().copied().peekable();
    let mut fields = Fields::new();
    (response.len() <= MAX_RESPONSE_BYTES).then_some(())?;
    loop {
        while bytes.next_if(|byte| *byte == b',' || byte.is_ascii_whitespace()).is_some() {}
        if bytes.peek().is_none() {
            return Some(fields);
        }
        let name: Vec<_> = bytes.by_ref().take_while(|byte| *byte != b'=').collect();
        while bytes.next_if(u8::is_ascii_whitespace).is_some() {}
        let mut value = Vec::new();
        if bytes.next_if_eq(&b'"').is_some() {
            while let byte = bytes.next()?
                && byte != b'"'
            {
                value.push(if byte == b'\\' { bytes.next()? } else { byte });
            }
        } else {
            value.extend(bytes.by_ref().take_while(|byte| *byte != b','));
            value.truncate(value.trim_ascii_end().len());
        }
        if fields.insert(name.trim_ascii().to_ascii_lowercase(), value).is_some() {
            return None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digests_are_those_of_the_example_in_the_rfc() {
        let response = br#"charset=utf-8,username="chris",realm="elwood.innosoft.com",
            nonce="OA6MG9tEQGm2hh",nc=00000001,cnonce="OA6MHXh6VqTrRk",
            digest-uri="imap/elwood.innosoft.com",qop=auth"#;
        let fields = parse(response).unwrap();
        let sign = signer("chris", "secret", &fields);
        assert_eq!(sign("AUTHENTICATE"), "d388dad90d4bbd760a152321f2143af7");
        assert_eq!(sign(""), "ea40f60335c427b5527b84dbabcdfffd");
    }

    fn respond(fields: &str, password: &str) -> Vec<u8> {
        let answer = signer("ann", password, &parse(fields.as_bytes()).unwrap())("AUTHENTICATE");
        format!("{fields},response={answer}").into()
    }

    fn verify(response: &[u8]) -> Result<String, String> {
        let users = Users::from([("ann".into(), "secret".to_owned().into())]);
        Challenge::new(users.into(), 7).verify(response).map(|step| step.proved.unwrap())
    }

    #[test]
    fn only_a_right_answer_to_this_challenge_passes() {
        let good = format!(
            r#"username="ann",realm="{REALM}",nonce="{:032x}",nc=00000001,cnonce="x",digest-uri="{URI}""#,
            7
        );
        assert_eq!(verify(&respond(&good, "secret")).unwrap(), "ann");
        assert_eq!(verify(&respond(&format!("{good},authzid=super"), "secret")).unwrap(), "ann");
        assert!(verify(&respond(&good, "other")).unwrap_err().contains("wrong password"));
        assert!(verify(&respond(&good.replace("ann", "bob"), "")).unwrap_err().contains("not in"));
        for (from, to) in [
            ("7\"", "8\""),
            ("nc=00000001", "nc=00000002"),
            ("zookeeper/", "imap/"),
            ("realm=\"", "realm=\"x"),
            ("cnonce", "qop=auth-conf,cnonce"),
        ] {
            assert_eq!(verify(&respond(&good.replace(from, to), "secret")).unwrap_err(), MALFORMED);
        }
        let whole = respond(&good, "secret");
        assert!((0..whole.len()).all(|length| verify(&whole[..length]).is_err()));
        assert!(verify(&[&whole[..], b",username=bob"].concat()).is_err());
    }
}

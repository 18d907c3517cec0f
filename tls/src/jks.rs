//! Java's original key store format: a list of entries, then a SHA-1 keyed by the password.

use pkcs8::der::Decode;
use pkcs8::der::asn1::AnyRef;
use rustls::pki_types::PrivateKeyDer;
use sha1::{Digest, Sha1};

use crate::store::{Contents, WRONG_PASSWORD};

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const VERSION: usize = 2;
const KEY_ENTRY: usize = 1;
const DIGEST_BYTES: usize = 20;
/// The format puts these words between the password and the contents.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const DAMAGED: &str = "it is not a whole JKS file of version 2; copy it again";

/// An error says what is wrong with the file.
type Outcome<T> = Result<T, &'static str>;

/// What is left of the file.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Outcome<&'a [u8]> {
        self.0.split_off(..count).ok_or(DAMAGED)
    }

    fn number(&mut self, width: usize) -> Outcome<usize> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes after their count, which is `width` wide.
    fn counted(&mut self, width: usize) -> Outcome<&'a [u8]> {
        self.number(width).and_then(|count| self.take(count))
    }
}

pub fn parse(bytes: &[u8], password: &str) -> Outcome<Contents> {
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let (body, digest) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    // As in Java, certificates can be read with no password, and are then not checked.
    if !password.is_empty() && sha1(&[&password, DIGEST_SALT, body]) != *digest {
        return Err(WRONG_PASSWORD);
    }
    let (mut reader, mut contents) = (Reader(body), Contents::default());
    if reader.take(4)? != MAGIC || reader.number(4)? != VERSION {
        return Err(DAMAGED);
    }
    for _ in 0..reader.number(4)? {
        let (kind, _alias, _created) = (reader.number(4)?, reader.counted(2)?, reader.take(8)?);
        let mut certificates = 1;
        if kind == KEY_ENTRY {
            let key = decrypt(reader.counted(4)?, &password)?;
            contents.keys.push(PrivateKeyDer::Pkcs8(key.into()));
            certificates = reader.number(4)?;
        }
        for _ in 0..certificates {
            let (_format, der) = (reader.counted(2)?, reader.counted(4)?);
            contents.certificates.push(der.to_vec().into());
        }
    }
    Ok(contents)
}

/// The key is XORed with a chain of digests that starts from a salt, and a digest of it follows.
fn decrypt(der: &[u8], password: &[u8]) -> Outcome<Vec<u8>> {
    let parts = Vec::<AnyRef<'_>>::from_der(der).unwrap_or_default();
    let [_algorithm, sealed] = parts[..] else { return Err(DAMAGED) };
    let (salt, rest) = sealed.value().split_first_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let (sealed, check) = rest.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let digests = std::iter::successors(Some(*salt), |last| Some(sha1(&[password, last])));
    let key: Vec<u8> = sealed.iter().zip(digests.skip(1).flatten()).map(|(a, b)| a ^ b).collect();
    if sha1(&[password, &key]) != *check {
        return Err("the password does not open its key; give the store's password, and give the \
                    key the same one with keytool -keypasswd");
    }
    Ok(key)
}

fn sha1(parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    parts.iter().fold(Sha1::new(), Sha1::chain_update).finalize().into()
}

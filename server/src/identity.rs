//! Proving an identity from a password, and spelling identities for people.

use std::net::IpAddr;

use base64::prelude::*;
use ringkeeper_protocol::acl::perms::{ADMIN, CREATE, DELETE, READ, WRITE};
use ringkeeper_storage::access::{Credential, DIGEST, SASL, public_part};
use sha1::{Digest, Sha1};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::config::ClientRules;

/// No password is wrong: each gives an identity, which an ACL may or may not name. Also says
/// whether it is the super user's.
pub fn digest_identity(credential: &[u8], rules: &ClientRules) -> (Credential, bool) {
    let credential = String::from_utf8_lossy(credential);
    let user = public_part(DIGEST, &credential);
    let id = format!("{user}:{}", BASE64_STANDARD.encode(Sha1::digest(credential.as_bytes())));
    let is_super = rules.super_digest.as_ref() == Some(&id);
    (Credential { scheme: DIGEST.into(), id }, is_super)
}

/// Checks `user:password` against the JAAS file. Also says whether that is a super user.
pub fn sasl_identity(credential: &str, rules: &ClientRules) -> Option<(Credential, bool)> {
    let (user, given) = credential.split_once(':')?;
    let password = rules.auth.sasl_users()?.get(user);
    // Hashed, for an unknown user too, so that the time taken tells of neither name nor length.
    let [known, given] = [password.map_or("", |it| it.expose()), given].map(Sha256::digest);
    let is_right = bool::from(known.ct_eq(&given)) && password.is_some();
    let is_super = rules.auth.sasl_super_users.iter().any(|name| name == user);
    is_right.then(|| (Credential { scheme: SASL.into(), id: user.into() }, is_super))
}

pub fn name_of(credential: &Credential) -> &str {
    public_part(&credential.scheme, &credential.id)
}

/// As `scheme:id:cdrwa`, without a digest's hash.
pub fn describe_acl(scheme: &str, id: &str, perms: i32) -> String {
    let letters = [('c', CREATE), ('d', DELETE), ('r', READ), ('w', WRITE), ('a', ADMIN)];
    let letters = letters.into_iter().filter(|(_, bit)| perms & bit != 0).map(|(letter, _)| letter);
    format!("{scheme}:{}:{}", public_part(scheme, id), letters.collect::<String>())
}

/// Java never shortens an IPv6 address.
pub fn java_address(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|part| format!("{part:x}")).join(":"),
    }
}

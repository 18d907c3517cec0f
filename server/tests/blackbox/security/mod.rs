//! Who gets in, and who is refused. `tests/interop/test_security.py` adds Java's and OpenSSL's
//! stores and clients.

mod admin_access;
mod audit;
mod peers;
mod sasl;
mod tls;

use ringkeeper_harness::op;
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{Acl, Request, Write};

/// Creates a node that only one identity may touch.
pub fn create_for<'a>(path: &str, scheme: &'a str, id: &'a str) -> Request<'a> {
    let Request::Write(Write::Create(mut create)) = op::create(path, b"") else { unreachable!() };
    create.acl = Some(vec![Acl::new(perms::ALL, scheme, id)]);
    Request::Write(Write::Create(create))
}

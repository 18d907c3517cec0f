//! The one way to a [`Viewer`] over HTTP, and so to any node or its name.

use std::net::{IpAddr, Ipv4Addr};

use base64::prelude::*;
use hyper::{StatusCode, header};
use ringkeeper_storage::access::{Credential, DIGEST, IP, Identity, SASL, X509};

use super::reach::Route;
use super::reply::Refusal;
use super::{Call, browser};
use crate::config::ClientRules;
use crate::identity::{digest_identity, sasl_identity};
use crate::report::{Inspector, Viewer};

/// With one of these, the connection's address is not the caller's.
const PROXY_HEADERS: [&str; 5] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];
/// Stands for a caller behind a proxy, who must not gain what `ip` ACLs grant to the proxy.
const UNKNOWN_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// Gives the caller the rights that it would have as a client, or says why it would have none.
pub fn admit(server: &Inspector, call: &Call) -> Result<Viewer, Refusal> {
    browser::check_site(&call.head)?;
    let (config, route) = (&server.config, route_of(call));
    // A proxy's certificate is not its caller's, and nor is its TLS.
    let subject = call.caller.subject.as_ref().filter(|_| route != Route::Proxy);
    let has_tls = call.caller.has_tls && route != Route::Proxy;
    let needs_certificate = config.client_tls.as_ref().is_some_and(|tls| tls.needs_certificate);
    // Before any password is judged, so that a stranger cannot try them here.
    if let Some(why) =
        server.ports.why_closed(route, has_tls, needs_certificate && subject.is_none())
    {
        return Err(Refusal::new(StatusCode::FORBIDDEN, why));
    }
    let address = if route == Route::Proxy { UNKNOWN_ADDRESS } else { call.caller.peer };
    let viewer = Viewer::new(identify(call, address, subject, &config.clients)?, &config.clients);
    // No web site knows that password or has a certificate for this server, and backups are
    // fetched by all manner of names.
    if !viewer.is_super() {
        browser::check_host(&call.head, &own_names(server))?;
    }
    if !viewer.is_admitted() {
        let schemes = config.clients.auth.required_schemes.join(" or ");
        let why = format!("This server requires its clients to authenticate by {schemes}; sign in");
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, why));
    }
    Ok(viewer)
}

/// For what shows no node, but is no probe or scrape either.
pub fn turn_away_web_sites(server: &Inspector, call: &Call) -> Result<(), Refusal> {
    browser::check_site(&call.head)?;
    browser::check_host(&call.head, &own_names(server))
}

fn route_of(call: &Call) -> Route {
    match () {
        _ if PROXY_HEADERS.iter().any(|&name| call.head.headers.contains_key(name)) => Route::Proxy,
        _ if call.caller.peer.is_loopback() => Route::Loopback,
        _ => Route::To(call.caller.local),
    }
}

/// The names that the operator has given to this machine or its cluster.
fn own_names(server: &Inspector) -> Vec<String> {
    let config = &server.config;
    let members = config.ensemble.iter().flat_map(|ensemble| &ensemble.members);
    let bound = [
        config.client_host.clone(),
        config.secure_port.as_ref().and_then(|port| port.host.clone()),
        config.http.admin.as_ref().and_then(|address| address.host.clone()),
    ];
    let names = members.map(|member| member.peer.host.clone()).chain(bound.into_iter().flatten());
    names
        .chain(config.http.allowed_hosts.clone())
        .chain([server.host.environment().swap_remove(0).1])
        .collect()
}

/// Takes ZooKeeper's `Authorization: digest user:password` and `Authorization: ip` or `x509`, and
/// `Authorization: sasl user:password`. Browsers remember none of these, unlike `Basic`.
fn identify(
    call: &Call,
    address: IpAddr,
    subject: Option<&String>,
    rules: &ClientRules,
) -> Result<Identity, Refusal> {
    let mut identity = Identity::anonymous(address);
    if let Some(subject) = subject {
        let is_super = rules.auth.x509_super_user.as_ref() == Some(subject);
        identity.credentials.extend(is_super.then(Credential::of_super_user));
        identity.credentials.push(Credential { scheme: X509.into(), id: subject.clone() });
    }
    for given in call.head.headers.get_all(header::AUTHORIZATION) {
        let given = String::from_utf8_lossy(given.as_bytes());
        let (scheme, credential) = given.split_once(' ').unwrap_or((&given, ""));
        // HTTP drops the spaces at a header's end, which a password may have.
        let (scheme, credential) = match scheme.strip_suffix("-base64") {
            Some(scheme) => (scheme, BASE64_STANDARD.decode(credential).unwrap_or_default()),
            None => (scheme, credential.into()),
        };
        let (proved, is_super) = match (scheme, &*String::from_utf8_lossy(&credential)) {
            (DIGEST, credential) if !credential.is_empty() => {
                digest_identity(credential.as_bytes(), rules)
            }
            (SASL, credential) => sasl_identity(credential, rules).ok_or_else(|| {
                tracing::warn!(
                    "refused a SASL user or password from {} over HTTP",
                    call.caller.peer
                );
                Refusal::new(StatusCode::UNAUTHORIZED, "The SASL user or password is wrong")
            })?,
            (IP, _) => continue,
            (X509, _) if subject.is_some() => continue,
            _ => return Err(Refusal::new(StatusCode::UNAUTHORIZED, "Not authenticated")),
        };
        identity.credentials.extend(is_super.then(Credential::of_super_user));
        identity.credentials.push(proved);
    }
    Ok(identity)
}

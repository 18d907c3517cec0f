//! Keeping web sites from using an operator's browser, which can reach what they cannot.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::reply::Refusal;

/// Refuses a request that another site's page has made. That page could not read the answer, but
/// a proxy's credentials or cookies may travel with the request.
pub fn check_site(head: &Parts) -> Result<(), Refusal> {
    let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(site), _) => site == "same-origin" || site == "none",
        // Browsers send the header above only to HTTPS and to loopback.
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, authority)| {
            authorities(head).any(|asked| asked.eq_ignore_ascii_case(authority))
        }),
        (None, None) => true,
    };
    let why = "Another web site has asked for this; type the address yourself";
    is_own.then_some(()).ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, why))
}

/// Refuses a host name that is not known to be this server's. Any site can point its own name at
/// this address, and the browser then lets its pages read the answers (DNS rebinding).
pub fn check_host(head: &Parts, own_names: &[String]) -> Result<(), Refusal> {
    let is_own = |authority: &str| {
        let Ok(authority) = Authority::try_from(authority) else { return false };
        let host = authority.host().trim_matches(['[', ']']);
        let is = |name: &str| {
            name.trim_end_matches('.').eq_ignore_ascii_case(host.trim_end_matches('.'))
        };
        host.parse::<IpAddr>().is_ok() || is("localhost") || own_names.iter().any(|name| is(name))
    };
    let why = "This server does not know the host name that you used; use its IP address, or add \
               the name to admin.allowedHosts";
    authorities(head)
        .all(is_own)
        .then_some(())
        .ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, why))
}

/// Every name by which the request, or the one that a proxy made it from, calls this server.
fn authorities(head: &Parts) -> impl Iterator<Item = &str> {
    let headers = [HOST.as_str(), "x-forwarded-host"].map(|name| head.headers.get_all(name));
    let lists = headers.into_iter().flatten().map(|value| value.to_str().unwrap_or_default());
    let listed = lists.flat_map(|list| list.split(',')).map(str::trim);
    listed.chain(head.uri.authority().map(Authority::as_str))
}

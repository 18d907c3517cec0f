//! HTTP responses.

use hyper::{Response, StatusCode, header};
use serde_json::Value;

/// Nothing but the page's own files may run or load, even if a node's text were taken for markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub const HTML: &str = "text/html; charset=utf-8";

/// A body, which is made as it is sent.
pub type Chunks = Box<dyn Iterator<Item = Vec<u8>> + Send>;
/// A response to an HTTP request.
pub type Reply = Response<Chunks>;

/// A status, and the text that explains it.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Refusal(status, why.into())
    }
}

pub fn stream(kind: &'static str, length: usize, chunks: Chunks) -> Reply {
    Response::builder()
        .header(header::CONTENT_TYPE, kind)
        .header(header::CONTENT_LENGTH, length)
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        // Another site could otherwise tell an error from a success, and so test for a node.
        .header("cross-origin-resource-policy", "same-origin")
        .body(chunks)
        .expect("these headers are valid")
}

pub fn text(kind: &'static str, body: impl Into<Vec<u8>>) -> Reply {
    let body = body.into();
    stream(kind, body.len(), Box::new(std::iter::once(body)))
}

/// Laid out as ZooKeeper's, with a space before each colon, because health checks grep for that.
pub fn json(status: StatusCode, value: &Value) -> Reply {
    // Each member has a line to itself, and within a string every quote is escaped.
    let spaced = |line: &str| match end_of_key(line) {
        Some(end) => format!("{} {}\n", &line[..end], &line[end..]),
        None => format!("{line}\n"),
    };
    let body: String = format!("{value:#}").lines().map(spaced).collect();
    let mut reply = text("application/json", body);
    *reply.status_mut() = status;
    reply
}

/// Where the string that starts a line ends, if a colon follows it.
fn end_of_key(line: &str) -> Option<usize> {
    let mut strings = serde_json::Deserializer::from_str(line).into_iter::<String>();
    strings.next()?.ok()?;
    Some(strings.byte_offset()).filter(|&end| line[end..].starts_with(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spacing_changes_no_key_or_string() {
        let value = serde_json::json!({ "a\": \\": ["b\": c", { "": null }], "d": "e\":\n" });
        let body = json(StatusCode::OK, &value).into_body().flatten().collect();
        let body = String::from_utf8(body).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), value);
        assert_eq!(body.matches("\" : ").count(), 3, "{body}");
    }
}

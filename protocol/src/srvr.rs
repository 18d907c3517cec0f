//! Reading a server's answer to the four-letter word `srvr`.

/// The value on the line for `name`, such as `Zxid`.
pub fn field<'a>(answer: &'a str, name: &str) -> Option<&'a str> {
    answer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// The server's role, or `None` while it does not serve.
pub fn mode(answer: &str) -> Option<&str> {
    field(answer, "Mode")
}

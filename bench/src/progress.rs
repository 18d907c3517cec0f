//! Messages on standard error, and a status line that a terminal overwrites in place.

use std::io::{IsTerminal, Write, stderr};

const CLEAR_LINE: &str = "\r\x1b[K";
/// Line wrapping is turned off round the status, since only one row of it can be erased.
const WRAP: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];

/// Shows passing state. Only a terminal gets it.
pub fn status(text: &str) {
    if stderr().is_terminal() {
        write(&format!("{CLEAR_LINE}{}{text}{}", WRAP[0], WRAP[1]));
    }
}

/// Prints a line that stays.
pub fn note(text: &str) {
    status("");
    write(&format!("{text}\n"));
}

fn write(text: &str) {
    // A terminal that has gone away must not stop the clean-up.
    let _ = stderr().write_all(text.as_bytes());
}

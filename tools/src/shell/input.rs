//! Reading lines on a thread of their own, so that the session is served while the user thinks.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;
use std::sync::mpsc as blocking;
use std::{env, thread};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{self, SetArg, Termios};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor, ExternalPrinter};
use tokio::sync::mpsc;

use super::completion::Completion;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, Reply, printable};

pub const MAX_INPUT_BYTES: usize = 64 << 20;
const MAX_HISTORY_LINES: usize = 1000;

/// What the reading thread wants of the shell.
pub enum Request {
    Run(Outcome<String>),
    /// The children of a path, for completion.
    List(String, blocking::Sender<Vec<String>>),
}

/// The shell's end of that thread.
pub struct Input {
    /// A line is read only when asked for, so the prompt follows the last command's answer.
    prompts: blocking::Sender<String>,
    requests: mpsc::Receiver<Request>,
    /// Prints above the line being edited.
    printer: Option<blocking::Sender<String>>,
    terminal_settings: Option<Termios>,
}

impl Input {
    pub fn script() -> Self {
        let (sender, requests) = mpsc::channel(1);
        let mut number = 0;
        let prompts = serve(sender, move |_| {
            number += 1;
            read_script_line(number).transpose()
        });
        Self { prompts, requests, printer: None, terminal_settings: None }
    }

    /// On Ctrl-Z the editor signals the process, and sets the terminal up again straight after. That
    /// works only if its own thread takes the signal, so call this before any other is started.
    pub fn reserve_suspension() -> Outcome<()> {
        Ok(SigSet::from(Signal::SIGTSTP).thread_block()?)
    }

    pub fn terminal() -> Outcome<Self> {
        let (sender, requests) = mpsc::channel(1);
        let mut reader = LineEditor::new(Completion(sender.clone())).map_err(terminal_failure)?;
        // A dumb terminal has no such printer, and no edited line to keep intact either.
        let printer = reader.editor.create_external_printer().ok().map(|mut printer| {
            let (sender, texts) = blocking::channel();
            thread::spawn(move || texts.into_iter().try_for_each(|text| printer.print(text)));
            sender
        });
        let terminal_settings = termios::tcgetattr(io::stdin()).ok();
        Ok(Self {
            prompts: serve(sender, move |prompt| reader.read(prompt)),
            requests,
            printer,
            terminal_settings,
        })
    }

    pub fn ask(&self, prompt: String) {
        // If the thread has ended, `next` says so.
        let _ = self.prompts.send(prompt);
    }

    /// `None` at the end of the input.
    pub async fn next(&mut self) -> Option<Request> {
        self.requests.recv().await
    }

    pub fn print(&self, output: Output, reply: Reply) -> Outcome<()> {
        match &self.printer {
            Some(printer) => {
                printer.send(printable(&output.render(reply))).map_err(terminal_failure)
            }
            None => output.reply(reply),
        }
    }
}

impl Drop for Input {
    /// A signal can end the shell while the editor has the terminal in raw mode.
    fn drop(&mut self) {
        if let Some(settings) = &self.terminal_settings {
            let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, settings);
        }
    }
}

fn terminal_failure(error: impl std::fmt::Display) -> Failure {
    Failure::new(format!("Cannot use the terminal: {error}"))
}

fn serve(
    requests: mpsc::Sender<Request>,
    mut read: impl FnMut(&str) -> Option<Outcome<String>> + Send + 'static,
) -> blocking::Sender<String> {
    let (sender, prompts) = blocking::channel::<String>();
    thread::spawn(move || {
        // Fails only for a bad argument.
        let _ = SigSet::from(Signal::SIGTSTP).thread_unblock();
        let mut lines = prompts.into_iter().map_while(|prompt| read(&prompt));
        lines.try_for_each(|line| requests.blocking_send(Request::Run(line))).is_ok()
    });
    sender
}

fn read_script_line(number: usize) -> Outcome<Option<String>> {
    let (mut stdin, mut bytes) = (io::stdin().lock(), Vec::new());
    if let Err(error) = (&mut stdin).take(MAX_INPUT_BYTES as u64 + 1).read_until(b'\n', &mut bytes)
    {
        // Reading on would only meet the same error again.
        let failure = Failure::new(format!("Cannot read standard input: {error}"));
        std::process::exit(Output::new(false).failure(&failure).into());
    }
    if bytes.len() > MAX_INPUT_BYTES {
        if !bytes.ends_with(b"\n") {
            stdin.skip_until(b'\n')?;
        }
        return Err(Failure::new(format!("Line {number} is longer than {MAX_INPUT_BYTES} bytes")));
    }
    if bytes.trim_ascii_end().contains(&b'\r') {
        let remedy = "save the script with LF or CRLF line ends";
        return Err(Failure::new(format!("Line {number} has a carriage return inside; {remedy}")));
    }
    let not_text =
        |_| Failure::new(format!("Line {number} is not UTF-8; save the script as UTF-8"));
    let line = String::from_utf8(bytes).map_err(not_text)?;
    Ok((!line.is_empty()).then(|| line.trim_start_matches('\u{feff}').trim_ascii_end().to_owned()))
}

/// A terminal's editing and history.
struct LineEditor {
    editor: Editor<Completion, FileHistory>,
    history_file: Option<PathBuf>,
    /// The rest of a paste of several lines.
    pasted: VecDeque<String>,
}

impl LineEditor {
    fn new(completion: Completion) -> rustyline::Result<Self> {
        let config = Config::builder()
            .completion_type(CompletionType::List)
            .max_history_size(MAX_HISTORY_LINES)?;
        let mut editor = Editor::with_config(config.build())?;
        editor.set_helper(Some(completion));
        let in_home = || env::home_dir().map(|home| home.join(".rkcli_history"));
        let history_file = env::var_os("RKCLI_HISTORY").map(PathBuf::from).or_else(in_home);
        let history_file = history_file.filter(|path| !path.as_os_str().is_empty());
        if let Some(path) = &history_file {
            // There is none on the first run.
            let _ = editor.load_history(path);
        }
        Ok(Self { editor, history_file, pasted: VecDeque::new() })
    }

    fn read(&mut self, prompt: &str) -> Option<Outcome<String>> {
        if self.pasted.is_empty() {
            match self.editor.readline(prompt) {
                Ok(text) => self.pasted.extend(text.lines().map(str::to_owned)),
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    return Some(Err(Failure::new(
                        "The line is not UTF-8; set the terminal to UTF-8",
                    )));
                }
                Err(_) => return None,
            }
        }
        let line = self.pasted.pop_front().unwrap_or_default();
        self.remember(&line);
        Some(Ok(line))
    }

    fn remember(&mut self, line: &str) {
        let has_password = line.trim_start().to_ascii_lowercase().starts_with("addauth");
        if has_password || !self.editor.add_history_entry(line).unwrap_or(false) {
            return;
        }
        if let Some(path) = self.history_file.take() {
            match self.editor.append_history(&path) {
                Ok(()) => self.history_file = Some(path),
                Err(error) => Output::new(false)
                    .note(&format!("History is not saved: {}: {error}", path.display())),
            }
        }
    }
}

//! The options that apply to every command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::time::Duration;

use ringkeeper_recipes::{Credentials, Security, Settings};

use crate::connect::split_auth;
use crate::failure::{Failure, Outcome};
use crate::lock::{supervisor, watchdog};
use crate::output::Output;

pub const USAGE: &str = "\
Usage: rkcli [options] [command]

Without a command, rkcli reads commands from the terminal or from a pipe.

Options, with one dash or two:
  -server host:port,...[/chroot]  default: $RKCLI_SERVER, or localhost:2181
  -timeout ms                     session timeout, default 30000; not for lock or elect
  -waitforconnection              keep trying to connect for that long
  -r                              accept a read-only server
  -auth scheme:credential         as addauth, or sasl:user:password; default: $RKCLI_AUTH
  -e, -stop-on-error              end a script at its first failed line
  -json                           answer each command with one line of JSON
  -client-configuration file      zkCli's properties, for TLS and SASL; default: $RKCLI_CONFIG
  -Dkey=value                     one such property, which overrides the file
  -write-manuals dir              write man pages and completions, as to ~/.local/share
";

/// These may also follow the command, since no command has an option of the same name.
const ANYWHERE: [&str; 3] = ["server", "auth", "json"];

/// Where to connect, as whom, and how to print.
#[derive(Clone)]
pub struct Options {
    pub servers: String,
    /// `None` unless `-timeout` was given.
    pub timeout: Option<Duration>,
    pub read_only: bool,
    pub wait_for_connection: bool,
    /// Each is `scheme:credential`.
    pub auth: Vec<String>,
    pub security: Security,
    pub json: bool,
    pub stops_on_error: bool,
    pub manuals_dir: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Options {
    pub fn from_env() -> Self {
        Self {
            servers: variable("RKCLI_SERVER").unwrap_or_else(|| "localhost:2181".to_owned()),
            timeout: None,
            read_only: false,
            wait_for_connection: false,
            auth: variable("RKCLI_AUTH").into_iter().collect(),
            security: Security::default(),
            json: false,
            stops_on_error: false,
            manuals_dir: None,
        }
    }

    pub fn session_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(30))
    }

    /// Takes the options out of `arguments`, and returns the command that is left.
    pub fn parse(
        &mut self,
        mut arguments: impl Iterator<Item = OsString>,
    ) -> Outcome<Vec<OsString>> {
        let (mut command, mut file, mut properties) =
            (Vec::new(), variable("RKCLI_CONFIG"), Vec::new());
        while let Some(argument) = arguments.next() {
            let option = argument
                .to_str()
                .and_then(|text| text.strip_prefix("--").or(text.strip_prefix('-')));
            let (name, attached) = split_option(option.unwrap_or_default());
            if argument == "--" {
                command.extend((!command.is_empty()).then_some(argument));
                command.extend(arguments);
                break;
            } else if option.is_none() || !(command.is_empty() || ANYWHERE.contains(&name)) {
                command.push(argument);
            } else if let "h" | "help" | "V" | "version" = name {
                command.push(if matches!(name, "h" | "help") { "help" } else { "version" }.into());
            } else if let (Some(key), Some(value)) = (name.strip_prefix('D'), attached) {
                properties.push((key.to_owned(), value.to_owned()));
            } else {
                self.set(name, &mut file, || match attached {
                    Some(value) => Ok(value.to_owned()),
                    None => text(
                        &arguments
                            .next()
                            .ok_or_else(|| Failure::new(format!("-{name} needs a value")))?,
                    ),
                })?;
            }
        }
        // The helpers of `rkcli lock` inherit its environment, and never connect.
        if command.first().is_none_or(|name| name != watchdog::NAME && name != supervisor::NAME) {
            self.secure(file, &properties)?;
        }
        Ok(command)
    }

    fn secure(&mut self, file: Option<String>, properties: &[(String, String)]) -> Outcome<()> {
        let mut settings = Settings::default();
        file.iter().try_for_each(|path| settings.read(path)).map_err(Failure::new)?;
        properties.iter().for_each(|(key, value)| settings.set(key, value));
        if let Some(path) = settings.take("java.security.krb5.conf") {
            // SAFETY: options are parsed before any other thread is started.
            unsafe { ringkeeper_sasl::use_krb5_conf(&path) };
        }
        self.security = Security::new(&mut settings).map_err(Failure::new)?;
        for key in settings.unused().filter(|key| properties.iter().all(|it| it.0 != *key)) {
            let path = file.as_deref().unwrap_or_default();
            Output::new(false)
                .note(&format!("{path}: ignoring {key}, which only the Java client has"));
        }
        for auth in self.auth.extract_if(.., |auth| auth.starts_with("sasl:")) {
            let (user, password) = split_auth(split_auth(&auth)?.1)?;
            let (user, password) = (user.into(), password.to_owned().into());
            self.security.credentials = Some(Credentials::Password { user, password });
        }
        Ok(())
    }

    fn set(
        &mut self,
        name: &str,
        file: &mut Option<String>,
        mut value: impl FnMut() -> Outcome<String>,
    ) -> Outcome<()> {
        match name {
            "server" => self.servers = value()?,
            "timeout" => {
                let millis = value()?.parse::<i32>().ok().filter(|millis| *millis > 0);
                let millis = millis
                    .ok_or_else(|| Failure::new("-timeout takes milliseconds, such as 30000"))?;
                self.timeout = Some(Duration::from_millis(millis.unsigned_abs().into()));
            }
            "r" => self.read_only = true,
            "waitforconnection" => self.wait_for_connection = true,
            "auth" => self.auth.push(value()?),
            "e" | "stop-on-error" => self.stops_on_error = true,
            "json" => self.json = true,
            "write-manuals" => self.manuals_dir = Some(value()?),
            "client-configuration" => *file = Some(value()?),
            _ => {
                return Err(Failure::new(format!(
                    "Unrecognized option: -{name}\n{}",
                    USAGE.trim_end()
                )));
            }
        }
        Ok(())
    }
}

/// Splits `name=value`.
pub fn split_option(option: &str) -> (&str, Option<&str>) {
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

pub fn text(argument: &OsString) -> Outcome<String> {
    let refusal =
        || Failure::new(format!("{argument:?} is not UTF-8; pass binary data with -f FILE"));
    argument.to_str().map(str::to_owned).ok_or_else(refusal)
}

pub fn read_properties(path: &str) -> Outcome<BTreeMap<String, String>> {
    let unreadable =
        |error: &dyn std::error::Error| Failure::new(format!("Cannot read {path}: {error}"));
    let file = File::open(path).map_err(|error| unreadable(&error))?;
    let properties =
        java_properties::read(BufReader::new(file)).map_err(|error| unreadable(&error))?;
    Ok(properties.into_iter().map(|(key, value)| (key, value.trim().to_owned())).collect())
}

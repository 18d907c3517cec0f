//! Keys and values from a Java properties file and the command line, with where each came from.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use java_properties::{LineContent, PropertiesIter};
use ringkeeper_tls::Secret;

/// Far above any configuration, and low enough to refuse a log file named by mistake.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Says what is wrong, where, and what to write instead.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// What reading a part of the configuration gives.
pub type Parsed<T> = Result<T, ConfigError>;

impl ConfigError {
    pub fn new(message: impl Into<String>) -> Self {
        ConfigError(message.into())
    }
}

pub(super) fn read_file(path: &Path) -> Parsed<Vec<u8>> {
    let name = path.display();
    let unreadable = |error| ConfigError(format!("cannot read {name}: {error}; check the path"));
    let file = std::fs::File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    std::io::copy(&mut std::io::Read::take(file, MAX_FILE_BYTES + 1), &mut bytes)
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ConfigError(format!("{name} is over 1 MiB; is it the configuration file?")));
    }
    Ok(bytes)
}

/// One key and its value.
#[derive(Clone, Debug)]
pub(super) struct Setting {
    /// As written, less any `zookeeper.` before it.
    pub key: String,
    pub value: String,
    pub place: String,
}

impl Setting {
    pub fn error(&self, why: impl Display) -> ConfigError {
        ConfigError(format!("{}: {}: {why}", self.place, self.key.escape_debug()))
    }

    /// The file's name, or the command line.
    fn source(&self) -> &str {
        self.place.rsplit_once(", line ").map_or(&self.place, |(file, _)| file)
    }

    pub fn is_in_a_file(&self) -> bool {
        self.source() != self.place
    }

    /// Hexadecimal too, because `jute.maxbuffer` is often written so.
    fn number(&self) -> Option<i64> {
        let text = self.value.to_ascii_lowercase();
        text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16)).ok()
    }

    pub fn flag(&self) -> Parsed<bool> {
        match self.value.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(self.error(format!("{:?} is neither true nor false", self.value))),
        }
    }
}

/// Keys match in any letter case. Reading one removes it, so what is left over is unknown.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    settings: BTreeMap<String, Setting>,
    /// Every key that was asked for, from which to suggest the one that a misspelling meant.
    pub(super) known: Vec<String>,
    /// Those that a later, different value from the same source has replaced.
    pub(super) overwritten: Vec<Setting>,
    file: Option<String>,
    pub(super) path: Option<PathBuf>,
}

/// A key less any `zookeeper.` before it.
pub(super) fn without_prefix(key: &str) -> &str {
    let prefix =
        key.trim().split_once('.').filter(|(first, _)| first.eq_ignore_ascii_case("zookeeper"));
    prefix.map_or(key.trim(), |(_, rest)| rest)
}

impl Properties {
    pub fn load(path: &Path) -> Parsed<Self> {
        let properties = Properties::parse(&read_file(path)?, &path.display().to_string())?;
        Ok(Properties { path: Some(path.into()), ..properties })
    }

    pub fn parse(bytes: &[u8], name: &str) -> Parsed<Self> {
        let mut properties = Properties { file: Some(name.into()), ..Properties::default() };
        for line in PropertiesIter::new(bytes) {
            let line = line.map_err(|error| {
                ConfigError(format!("{name} is not a Java properties file: {error}"))
            })?;
            let place = format!("{name}, line {}", line.line_number());
            if let LineContent::KVPair(key, value) = line.content() {
                properties.set(key, value, &place);
            }
        }
        Ok(properties)
    }

    /// The last value set for a key wins.
    pub fn set(&mut self, key: &str, value: &str, place: &str) {
        let key = without_prefix(key);
        let setting = Setting { key: key.into(), value: value.trim().into(), place: place.into() };
        let earlier = self.settings.insert(key.to_ascii_lowercase(), setting.clone());
        let differs = |it: &Setting| it.source() == setting.source() && it.value != setting.value;
        self.overwritten.extend(earlier.filter(differs));
    }

    /// Adds a dynamic configuration file's settings, which must all be `allowed`.
    pub(super) fn absorb(
        &mut self,
        other: Properties,
        allowed: impl Fn(&str) -> bool,
    ) -> Parsed<()> {
        if let Some((_, stray)) = other.settings.iter().find(|(key, _)| !allowed(key)) {
            return Err(stray.error("only server.N lines belong in this file; remove this one"));
        }
        self.settings.extend(other.settings);
        self.overwritten.extend(other.overwritten);
        Ok(())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Setting> {
        self.settings.values()
    }

    pub(super) fn peek(&self, key: &str) -> Option<&Setting> {
        self.settings.get(&key.to_ascii_lowercase())
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Setting> {
        self.known.push(key.into());
        self.settings.remove(&key.to_ascii_lowercase())
    }

    pub(super) fn take_prefixed(&mut self, prefix: &str) -> Vec<Setting> {
        let prefix = prefix.to_ascii_lowercase();
        let taken = self.settings.extract_if(.., |key, _| key.starts_with(&prefix));
        taken.map(|(_, setting)| setting).collect()
    }

    /// An empty value counts as none.
    pub fn text(&mut self, key: &str) -> Option<String> {
        let setting = self.take(key).filter(|setting| !setting.value.is_empty())?;
        // Kept as written, since ZooKeeper may have been using a directory of just that name.
        let value = &setting.value;
        if value.starts_with(['"', '\'']) || value.split_whitespace().any(|it| it.starts_with('#'))
        {
            let why =
                format!("the value is all of {value:?}; remove any quotes or comment from it");
            tracing::warn!("{}", setting.error(why));
        }
        Some(setting.value)
    }

    /// Unlike [`Self::text`], never shows the value.
    pub(super) fn secret(&mut self, key: &str) -> Option<Secret> {
        Some(self.take(key).filter(|setting| !setting.value.is_empty())?.value.into())
    }

    pub(super) fn list(&mut self, key: &str) -> Vec<String> {
        let text = self.text(key).unwrap_or_default().to_ascii_lowercase();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
    }

    /// For a flag that protects something, where a typo must stop the start.
    pub(super) fn flag(&mut self, key: &str) -> Parsed<Option<bool>> {
        self.take(key).map(|setting| setting.flag()).transpose()
    }

    /// The same, where a blank may well count as none.
    pub(super) fn flag_unless_blank(&mut self, key: &str) -> Parsed<Option<bool>> {
        self.take(key).filter(|it| !it.value.is_empty()).map(|setting| setting.flag()).transpose()
    }

    /// For any other flag. ZooKeeper starts whatever its value is.
    pub(super) fn switch(&mut self, key: &str, default: bool) -> bool {
        let flag =
            self.flag_unless_blank(key).inspect_err(|why| tracing::warn!("{why}; using {default}"));
        flag.ok().flatten().unwrap_or(default)
    }

    pub(super) fn is_on(&mut self, key: &str) -> Parsed<bool> {
        Ok(self.flag(key)? == Some(true))
    }

    /// The first choice is the default.
    pub(super) fn choice<T: Copy>(&mut self, key: &str, choices: [(&str, T); 3]) -> Parsed<T> {
        let Some(it) = self.take(key).filter(|it| !it.value.is_empty()) else {
            return Ok(choices[0].1);
        };
        let chosen = choices.iter().find(|(name, _)| it.value.eq_ignore_ascii_case(name));
        let [a, b, c] = choices.map(|(name, _)| name);
        Ok(chosen.ok_or_else(|| it.error(format!("{:?} is not {a}, {b} or {c}", it.value)))?.1)
    }

    pub(super) fn number<T: TryFrom<i64> + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Parsed<Option<T>> {
        let Some(setting) = self.take(key) else { return Ok(None) };
        let number = setting.number().and_then(|number| T::try_from(number).ok());
        number.filter(|number| range.contains(number)).map(Some).ok_or_else(|| {
            let (value, low, high) = (&setting.value, range.start(), range.end());
            let hint = if value.contains('#') { "; a comment needs a line of its own" } else { "" };
            setting.error(format!("{value:?} is not a whole number from {low} to {high}{hint}"))
        })
    }

    /// Any of Java's.
    pub(super) fn int(&mut self, key: &str) -> Parsed<Option<i32>> {
        self.number(key, i32::MIN..=i32::MAX)
    }

    /// For a key with which ZooKeeper starts whatever its value is. What is no number, or is too
    /// low, counts as none, and what is too high as the highest.
    pub(super) fn tuning<T: TryFrom<i64> + PartialOrd + Display + Copy>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        let setting = self.take(key).filter(|setting| !setting.value.is_empty())?;
        let (low, high) = (*range.start(), *range.end());
        let number = setting.number().map(|it| T::try_from(it).map_err(|_| it));
        let outcome = match number {
            Some(Ok(number)) if range.contains(&number) => return Some(number),
            Some(Ok(number)) => (number > high).then_some(high),
            Some(Err(number)) => (number > 0).then_some(high),
            None => None,
        };
        let used = outcome.map_or("the default".into(), |it| it.to_string());
        let why =
            format!("{:?} is not a whole number from {low} to {high}; using {used}", setting.value);
        tracing::warn!("{}", setting.error(why));
        outcome
    }

    pub(super) fn missing(&self, key: &str, example: &str) -> ConfigError {
        let file = self.file.as_deref().unwrap_or("the configuration");
        ConfigError(format!("{file} does not set {key}; add a line such as {key}={example}"))
    }
}

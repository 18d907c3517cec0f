//! Where revocation lists come from: a file, or the distribution points that certificates name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use x509_parser::prelude::{DistributionPointName, GeneralName, ParsedExtension};

use crate::certificate::parse;
use crate::context::lock;
use crate::{chain, store};

const MAX_POINTS: usize = 64;
const FETCH_INTERVAL: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether certificates are checked against revocation lists. One that has no list is refused.
#[derive(Clone, Debug, Default)]
pub enum Revocation {
    #[default]
    Unchecked,
    InFile(PathBuf),
    Published,
}

impl Revocation {
    /// From the keys `crl` and `crl.location`. Whoever names a file expects it to be used.
    pub fn new(is_on: bool, location: Option<PathBuf>) -> Self {
        let otherwise = if is_on { Revocation::Published } else { Revocation::Unchecked };
        location.map_or(otherwise, Revocation::InFile)
    }
}

/// What one address last gave, and when it was asked.
#[derive(Debug, Default)]
struct Point {
    list: Option<Vec<u8>>,
    asked_at: Option<Instant>,
}

/// The HTTP addresses of lists. A handshake only notes them, and so never waits for one.
#[derive(Debug, Default)]
pub(crate) struct DistributionPoints(Mutex<BTreeMap<String, Point>>);

impl DistributionPoints {
    /// The certificate must be known to be genuine, or anyone could have any address fetched.
    pub fn note(&self, der: &[u8]) {
        let Ok(certificate) = parse(der) else { return };
        let points = certificate.extensions().iter().flat_map(|it| match it.parsed_extension() {
            ParsedExtension::CRLDistributionPoints(points) => &points.points[..],
            _ => &[],
        });
        let names = points.flat_map(|point| match &point.distribution_point {
            Some(DistributionPointName::FullName(names)) => &names[..],
            _ => &[],
        });
        let mut known = lock(&self.0);
        for name in names {
            if let GeneralName::URI(address) = name
                && address.starts_with("http://")
                && known.len() < MAX_POINTS
            {
                known.entry(address.to_string()).or_default();
            }
        }
    }

    /// Fetches those that are due. One that fails keeps its last list.
    pub fn refresh(&self) {
        let mut due = Vec::new();
        for (address, point) in lock(&self.0).iter_mut() {
            if point.asked_at.is_none_or(|at| at.elapsed() >= FETCH_INTERVAL) {
                point.asked_at = Some(Instant::now());
                due.push(address.clone());
            }
        }
        for address in due {
            match fetch(&address) {
                Ok(list) => lock(&self.0).entry(address).or_default().list = Some(list),
                Err(why) => tracing::warn!("cannot fetch the revocation list {address:?}: {why}"),
            }
        }
    }

    pub fn lists(&self) -> Vec<Vec<u8>> {
        lock(&self.0).values().filter_map(|point| point.list.clone()).collect()
    }
}

fn fetch(address: &str) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let request = ureq::get(address).config().timeout_global(Some(FETCH_TIMEOUT)).build();
    let body = request.call()?.into_body().into_with_config().limit(store::MAX_FILE_BYTES);
    let list = store::revocation_lists(body.read_to_vec()?)?.pop();
    Ok(list.filter(|der| chain::is_revocation_list(der)).ok_or("it is no revocation list")?)
}

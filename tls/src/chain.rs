//! AWS-LC's verifier of certificate chains.
//!
//! webpki, which rustls uses by default, refuses kinds that Java takes and that are common around
//! ZooKeeper: version 1, `CA:TRUE` on the last certificate, and one that is itself in the store.

use std::ffi::{CStr, c_int, c_long};
use std::ptr::{self, NonNull};

use aws_lc_sys as lc;

/// Of authorities between a certificate and the store.
const MAX_DEPTH: c_int = 10;

/// An object of the library's, and the function that frees it.
#[derive(Debug)]
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(object: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        Some(Owned(NonNull::new(object)?, free))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the reference that the library handed over, and nothing uses it again.
        unsafe { self.1(self.get()) }
    }
}

fn certificate(der: &[u8]) -> Option<Owned<lc::X509>> {
    // SAFETY: it reads no more than the length given, and keeps a copy.
    let parsed = unsafe { lc::d2i_X509(ptr::null_mut(), &mut der.as_ptr(), der.len() as c_long) };
    Owned::new(parsed, lc::X509_free)
}

fn revocation_list(der: &[u8]) -> Option<Owned<lc::X509_CRL>> {
    // SAFETY: as in `certificate`.
    let list = unsafe { lc::d2i_X509_CRL(ptr::null_mut(), &mut der.as_ptr(), der.len() as c_long) };
    Owned::new(list, lc::X509_CRL_free)
}

pub(crate) fn is_revocation_list(der: &[u8]) -> bool {
    revocation_list(der).is_some()
}

/// What the certificate is to be good for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Client = lc::X509_PURPOSE_SSL_CLIENT as isize,
    Server = lc::X509_PURPOSE_SSL_SERVER as isize,
}

/// Why a chain does not hold.
#[derive(Default)]
pub(crate) struct Refusal {
    /// One of the library's `X509_V_ERR_*`, and its own words for that.
    pub code: c_int,
    pub words: String,
    /// The certificate at fault, which is empty if it could not be read, and its place from 0.
    pub der: Vec<u8>,
    pub depth: usize,
}

/// Trusted certificates, and revocation lists.
#[derive(Debug)]
pub(crate) struct Anchors(Owned<lc::X509_STORE>);

// SAFETY: a store belongs to no thread.
unsafe impl Send for Anchors {}
// SAFETY: it is only read once it is made, which the library allows on many threads at once.
unsafe impl Sync for Anchors {}

impl Anchors {
    /// `None` if one of them is damaged.
    pub fn new(trusted: &[impl AsRef<[u8]>], lists: &[Vec<u8>]) -> Option<Anchors> {
        // SAFETY: it has no preconditions.
        let store = Owned::new(unsafe { lc::X509_STORE_new() }, lc::X509_STORE_free)?;
        for der in trusted {
            let trusted = certificate(der.as_ref())?;
            // SAFETY: both are live, and the store takes a reference of its own.
            (unsafe { lc::X509_STORE_add_cert(store.get(), trusted.get()) } == 1).then_some(())?;
        }
        for der in lists {
            let list = revocation_list(der)?;
            // SAFETY: as above.
            (unsafe { lc::X509_STORE_add_crl(store.get(), list.get()) } == 1).then_some(())?;
        }
        Some(Anchors(store))
    }

    /// Returns the chain that leads from the first of `shown` into the store.
    pub fn verify(
        &self,
        shown: &[&[u8]],
        purpose: Purpose,
        checks_revocation: bool,
    ) -> Result<Vec<Vec<u8>>, Refusal> {
        let parse = |(depth, der): (usize, &&[u8])| {
            certificate(der).ok_or(Refusal { depth, ..Refusal::default() })
        };
        let shown = shown.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
        let own = shown.first().ok_or_else(Refusal::default)?;
        let revocation = lc::X509_V_FLAG_CRL_CHECK | lc::X509_V_FLAG_CRL_CHECK_ALL;
        // As in Java, whatever is in the store is trusted, even if it is no root.
        let flags = lc::X509_V_FLAG_PARTIAL_CHAIN | if checks_revocation { revocation } else { 0 };
        const MEMORY: &str = "there is memory for it";
        // SAFETY: neither has preconditions.
        let (others, run) = unsafe { (lc::OPENSSL_sk_new_null(), lc::X509_STORE_CTX_new()) };
        let others = Owned::new(others, lc::OPENSSL_sk_free).expect(MEMORY);
        let owned_run = Owned::new(run, lc::X509_STORE_CTX_free).expect(MEMORY);
        // SAFETY: the run borrows the store, `others` and `shown`, which are dropped after it.
        let holds = unsafe {
            shown[1..].iter().for_each(|it| _ = lc::OPENSSL_sk_push(others.get(), it.get().cast()));
            let is_ready =
                lc::X509_STORE_CTX_init(run, self.0.get(), own.get(), others.get().cast()) == 1
                    && lc::X509_STORE_CTX_set_purpose(run, purpose as c_int) == 1;
            assert!(is_ready, "{MEMORY}");
            lc::X509_STORE_CTX_set_flags(run, flags as _);
            lc::X509_STORE_CTX_set_depth(run, MAX_DEPTH);
            lc::X509_STORE_CTX_set_verify_cb(run, Some(excuse_the_anchor));
            lc::X509_verify_cert(run) == 1
        };
        // SAFETY: the run is live, and the library's words for an error are static.
        let (mut chain, (code, depth), words) = unsafe {
            lc::ERR_clear_error();
            let (code, depth) = error_of(run);
            let words = CStr::from_ptr(lc::X509_verify_cert_error_string(code.into()));
            (chain_of(run).map(|it| der_of(it)).collect::<Vec<_>>(), (code, depth), words)
        };
        drop(owned_run);
        if holds {
            return Ok(chain);
        }
        let der = chain.get_mut(depth).map(std::mem::take).unwrap_or_default();
        Err(Refusal { code, words: words.to_string_lossy().into(), der, depth })
    }
}

/// # Safety
/// `run` is live.
unsafe fn error_of(run: *mut lc::X509_STORE_CTX) -> (c_int, usize) {
    // SAFETY: the caller promises that.
    unsafe { (lc::X509_STORE_CTX_get_error(run), lc::X509_STORE_CTX_get_error_depth(run) as usize) }
}

/// # Safety
/// `run` outlives the iterator.
unsafe fn chain_of(run: *mut lc::X509_STORE_CTX) -> impl Iterator<Item = *mut lc::X509> {
    // SAFETY: the chain is the run's, a null one has no length, and each index is within it.
    unsafe {
        let chain = lc::X509_STORE_CTX_get0_chain(run).cast();
        (0..lc::OPENSSL_sk_num(chain)).map(move |at| lc::OPENSSL_sk_value(chain, at).cast())
    }
}

/// # Safety
/// `certificate` is live.
unsafe fn der_of(certificate: *mut lc::X509) -> Vec<u8> {
    // SAFETY: the first call gives the length that the second writes.
    unsafe {
        let mut der = vec![0; lc::i2d_X509(certificate, ptr::null_mut()).max(0) as usize];
        (!der.is_empty()).then(|| lc::i2d_X509(certificate, &mut der.as_mut_ptr()));
        der
    }
}

/// Java takes a trusted certificate as given: it needs no revocation list, an authority's dates do
/// not count, and nor does the purpose of a peer that is itself in the store.
unsafe extern "C" fn excuse_the_anchor(holds: c_int, run: *mut lc::X509_STORE_CTX) -> c_int {
    // SAFETY: the library calls this with a run that is under way.
    let ((code, depth), length) = unsafe { (error_of(run), chain_of(run).count()) };
    // Each of these is looked for only once the chain has been found to end in the store.
    let is_excusable = match code {
        lc::X509_V_ERR_UNABLE_TO_GET_CRL | lc::X509_V_ERR_UNABLE_TO_GET_CRL_ISSUER => true,
        lc::X509_V_ERR_CERT_HAS_EXPIRED | lc::X509_V_ERR_CERT_NOT_YET_VALID => depth != 0,
        lc::X509_V_ERR_INVALID_PURPOSE => depth == 0,
        _ => false,
    };
    (holds == 1 || (is_excusable && depth + 1 == length)).into()
}

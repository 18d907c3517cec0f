//! MIT's GSS-API library (RFC 2744), loaded when it is first needed, so that neither the build nor
//! a host without Kerberos has to have it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use crate::Outcome;

const LIBRARY: &str = "libgssapi_krb5.so.2";
const CONTINUE_NEEDED: u32 = 1;
const MUTUAL_FLAG: u32 = 2;
const INTEGRITY_FLAG: u32 = 32;
const INDEFINITE: u32 = u32::MAX;

/// Object identifiers, without their tag and length.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
const SERVICE_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";

/// Any of the library's opaque objects.
type Raw = *mut c_void;
type Release = unsafe extern "C" fn(&mut u32, &mut Raw) -> u32;

/// `gss_buffer_desc`, `gss_OID_desc`, `gss_OID_set_desc` and `gss_key_value_set_desc` all have a
/// length and a pointer.
#[repr(C)]
struct Counted<Length, T>(Length, *const T);
type Buffer = Counted<usize, u8>;
type Oid = Counted<u32, u8>;

fn buffer(bytes: &[u8]) -> Buffer {
    Counted(bytes.len(), bytes.as_ptr())
}

fn oid(bytes: &'static [u8]) -> Oid {
    Counted(bytes.len() as u32, bytes.as_ptr())
}

macro_rules! library {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        struct Library {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the system's library is sound to load and is never unloaded, and the types
            // below are those of its headers.
            unsafe {
                let library = Box::leak(Box::new(libloading::Library::new(LIBRARY)?));
                Ok(Library { $($name: *library.get(stringify!($name))?,)* })
            }
        }
    };
}

library! {
    gss_import_name(&mut u32, &Buffer, &Oid, &mut Raw) -> u32;
    gss_display_name(&mut u32, Raw, &mut Buffer, Raw) -> u32;
    gss_display_status(&mut u32, u32, c_int, Raw, &mut u32, &mut Buffer) -> u32;
    gss_acquire_cred_from(
        &mut u32, Raw, u32, &Counted<usize, Oid>, c_int, &Counted<u32, [*const c_char; 2]>,
        &mut Raw, Raw, Raw
    ) -> u32;
    gss_accept_sec_context(
        &mut u32, &mut Raw, Raw, &Buffer, Raw, &mut Raw, Raw, &mut Buffer, Raw, Raw, Raw
    ) -> u32;
    gss_init_sec_context(
        &mut u32, Raw, &mut Raw, Raw, &Oid, u32, u32, Raw, &Buffer, Raw, &mut Buffer, Raw, Raw
    ) -> u32;
    gss_wrap(&mut u32, Raw, c_int, u32, &Buffer, Raw, &mut Buffer) -> u32;
    gss_unwrap(&mut u32, Raw, &Buffer, &mut Buffer, Raw, Raw) -> u32;
    gss_release_buffer(&mut u32, &mut Buffer) -> u32;
    gss_release_name(&mut u32, &mut Raw) -> u32;
    gss_release_cred(&mut u32, &mut Raw) -> u32;
    gss_delete_sec_context(&mut u32, &mut Raw, Raw) -> u32;
    krb5_init_context(&mut Raw) -> i32;
    krb5_free_context(Raw);
    krb5_get_default_realm(Raw, &mut *mut c_char) -> i32;
    krb5_free_default_realm(Raw, *mut c_char);
    krb5_cc_resolve(Raw, *const c_char, &mut Raw) -> i32;
    krb5_cc_destroy(Raw, Raw) -> i32;
}

fn library() -> Outcome<&'static Library> {
    static LOADED: OnceLock<Result<Library, libloading::Error>> = OnceLock::new();
    LOADED.get_or_init(load).as_ref().map_err(|_| {
        format!("Kerberos needs MIT's {LIBRARY}; install libgssapi-krb5-2, or krb5-libs")
    })
}

/// Has Kerberos read the file that `java.security.krb5.conf` names. The library takes that only
/// from the environment.
///
/// # Safety
/// No other thread may be reading the environment.
pub unsafe fn use_krb5_conf(path: &str) {
    // SAFETY: the caller promises that.
    unsafe { std::env::set_var("KRB5_CONFIG", path) }
}

impl Library {
    /// Runs a call that fills a buffer. Returns that, and whether the other side has more to say.
    fn call(&self, call: impl FnOnce(&mut u32, &mut Buffer) -> u32) -> Outcome<(Vec<u8>, bool)> {
        let (mut minor, mut output) = (0, Counted(0, null()));
        let major = call(&mut minor, &mut output);
        let bytes = self.take(output);
        match major {
            0 | CONTINUE_NEEDED => Ok((bytes, major == CONTINUE_NEEDED)),
            _ if minor == 0 => Err(self.describe(major, 1)),
            _ => Err(self.describe(minor, 2)),
        }
    }

    fn take(&self, mut output: Buffer) -> Vec<u8> {
        if output.1.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has filled the buffer, and left it to the caller to release.
        unsafe {
            let bytes = std::slice::from_raw_parts(output.1, output.0).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut output);
            bytes
        }
    }

    /// `kind` is 1 for a code of the GSS-API, and 2 for one of Kerberos. A stranger's ticket may
    /// be quoted, so the text is escaped.
    fn describe(&self, code: u32, kind: c_int) -> String {
        let mut text = Counted(0, null());
        // SAFETY: it only writes through the references.
        unsafe { (self.gss_display_status)(&mut 0, code, kind, null_mut(), &mut 0, &mut text) };
        String::from_utf8_lossy(&self.take(text)).replace(char::is_control, " ")
    }

    /// Runs `work` with a context of the Kerberos library that lies below.
    fn with_krb5<T>(&self, work: impl FnOnce(Raw) -> Option<T>) -> Option<T> {
        let mut context = null_mut();
        // SAFETY: the context is freed only if it was made, and after its last use.
        unsafe {
            ((self.krb5_init_context)(&mut context) == 0).then_some(())?;
            let outcome = work(context);
            (self.krb5_free_context)(context);
            outcome
        }
    }
}

pub(crate) fn default_realm() -> Option<String> {
    let (library, mut text) = (library().ok()?, null_mut());
    // SAFETY: on success the text is a C string, which is the caller's to free.
    library.with_krb5(|context| unsafe {
        ((library.krb5_get_default_realm)(context, &mut text) == 0).then_some(())?;
        let realm = CStr::from_ptr(text).to_string_lossy().into_owned();
        (library.krb5_free_default_realm)(context, text);
        Some(realm)
    })
}

pub(crate) fn destroy_cache(name: &str) -> Option<()> {
    let (library, name, mut cache) = (library().ok()?, CString::new(name).ok()?, null_mut());
    // SAFETY: destroying the cache also frees the handle on it.
    library.with_krb5(|context| unsafe {
        let is_found = (library.krb5_cc_resolve)(context, name.as_ptr(), &mut cache) == 0;
        is_found.then(|| _ = (library.krb5_cc_destroy)(context, cache))
    })
}

/// A name or a credential, or null for the default one.
struct Handle(Raw, Release);

// SAFETY: the library's objects belong to no thread, and each has one owner.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the object is live, and this is the function that goes with it.
            unsafe { self.1(&mut 0, &mut self.0) };
        }
    }
}

/// How a party is written.
#[derive(Clone, Debug)]
pub enum Name {
    /// As `service/host@REALM`.
    Principal(String),
    /// As `service@host`. The library finds the host's proper name, and its realm.
    Service(String),
}

fn import(library: &Library, name: Option<&Name>) -> Outcome<Handle> {
    let mut imported = Handle(null_mut(), library.gss_release_name);
    let (text, kind) = match name {
        None => return Ok(imported),
        Some(Name::Principal(text)) => (buffer(text.as_bytes()), oid(PRINCIPAL_NAME)),
        Some(Name::Service(text)) => (buffer(text.as_bytes()), oid(SERVICE_NAME)),
    };
    // SAFETY: the buffer and the identifier point into what outlives the call.
    library.call(|minor, _| unsafe {
        (library.gss_import_name)(minor, &text, &kind, &mut imported.0)
    })?;
    Ok(imported)
}

/// Which end of a connection a credential is for.
#[derive(Clone, Copy)]
pub(crate) enum Usage {
    Initiate = 1,
    Accept = 2,
}

/// One security context, and the credential that it is made with.
pub(crate) struct Context {
    library: &'static Library,
    raw: Raw,
    credential: Handle,
}

// SAFETY: as for `Handle`.
unsafe impl Send for Context {}

impl Context {
    /// `store` says where keys and tickets are, by the library's own words such as `keytab`.
    pub fn new(own: Option<&Name>, usage: Usage, store: &[(&str, &str)]) -> Outcome<Context> {
        let library = library()?;
        let text = |it: &str| CString::new(it).map_err(|_| format!("{it:?} holds a NUL"));
        let store = store.iter().map(|(key, value)| Ok([text(key)?, text(value)?]));
        let store = store.collect::<Outcome<Vec<_>>>()?;
        let pairs = Vec::from_iter(store.iter().map(|pair| pair.each_ref().map(|it| it.as_ptr())));
        let (own, mechanism) = (import(library, own)?, oid(KERBEROS));
        let (mechanisms, pairs) =
            (Counted(1, &mechanism), Counted(pairs.len() as u32, pairs.as_ptr()));
        let mut credential = Handle(null_mut(), library.gss_release_cred);
        let (usage, made, none) = (usage as c_int, &mut credential.0, null_mut());
        // SAFETY: all that is pointed to outlives the call, and the last two outputs are optional.
        library.call(|minor, _| unsafe {
            (library.gss_acquire_cred_from)(
                minor,
                own.0,
                INDEFINITE,
                &mechanisms,
                usage,
                &pairs,
                made,
                none,
                none,
            )
        })?;
        Ok(Context { library, raw: null_mut(), credential })
    }

    /// Returns the answer, and the caller's principal once it is proved.
    pub fn accept(&mut self, token: &[u8]) -> Outcome<(Vec<u8>, Option<String>)> {
        let Context { library, raw, credential: Handle(own, _) } = self;
        let (token, mut caller, none) = (buffer(token), import(library, None)?, null_mut());
        // SAFETY: the context is null or live, and each null stands for an optional argument.
        let (answer, goes_on) = library.call(|minor, out| unsafe {
            (library.gss_accept_sec_context)(
                minor,
                raw,
                *own,
                &token,
                none,
                &mut caller.0,
                none,
                out,
                none,
                none,
                none,
            )
        })?;
        if goes_on {
            return Ok((answer, None));
        }
        // SAFETY: a context that is complete has named its caller.
        let name = library
            .call(|minor, out| unsafe { (library.gss_display_name)(minor, caller.0, out, none) })?;
        Ok((answer, Some(String::from_utf8(name.0).map_err(|_| "its principal is not UTF-8")?)))
    }

    /// Returns the next token, and whether `target` has yet to prove itself.
    pub fn initiate(&mut self, target: &Name, token: &[u8]) -> Outcome<(Vec<u8>, bool)> {
        let Context { library, raw, credential: Handle(own, _) } = self;
        let (target, token, mechanism) =
            (import(library, Some(target))?, buffer(token), oid(KERBEROS));
        let (flags, none) = (MUTUAL_FLAG | INTEGRITY_FLAG, null_mut());
        // SAFETY: as in `accept`.
        library.call(|minor, out| unsafe {
            (library.gss_init_sec_context)(
                minor, *own, raw, target.0, &mechanism, flags, 0, none, &token, none, out, none,
                none,
            )
        })
    }

    pub fn wrap(&mut self, message: &[u8]) -> Outcome<Vec<u8>> {
        let (wrap, message) = (self.library.gss_wrap, buffer(message));
        // SAFETY: as in `accept`.
        let call = |minor: &mut _, out: &mut _| unsafe {
            wrap(minor, self.raw, 0, 0, &message, null_mut(), out)
        };
        Ok(self.library.call(call)?.0)
    }

    pub fn unwrap(&mut self, token: &[u8]) -> Outcome<Vec<u8>> {
        let (unwrap, token, none) = (self.library.gss_unwrap, buffer(token), null_mut());
        // SAFETY: as in `accept`.
        let call = |minor: &mut _, out: &mut _| unsafe {
            unwrap(minor, self.raw, &token, out, none, none)
        };
        Ok(self.library.call(call)?.0)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the context is live, and is not used again.
            unsafe { (self.library.gss_delete_sec_context)(&mut 0, &mut self.raw, null_mut()) };
        }
    }
}

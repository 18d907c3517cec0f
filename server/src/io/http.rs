//! The thread that speaks HTTP. Answers are made on a few more, which may wait for the cores.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::stream;
use http_body_util::StreamBody;
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::acceptor::accept_on;
use super::listen::HttpListener;
use super::workers;
use crate::config::Tls;
use crate::report::Inspector;
use crate::report::admin::{Admin, Call, Caller, Port};

/// On each port. Both come out of the descriptors that clients may not take.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 << 10;
const WORKERS: usize = 4;
/// Of the workers, so that some are always free for probes and scrapes.
const WORKERS_FOR_LONG_ANSWERS: usize = 2;

/// A caller that has yet to finish its handshake holds one of the few places.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// One port, and what answers on it.
struct Site {
    admin: Arc<Admin>,
    port: Port,
    tls: Option<Tls>,
    idle_timeout: Duration,
    long_answers: Arc<Semaphore>,
}

pub fn spawn(inspector: Arc<Inspector>, listeners: Vec<HttpListener>) -> io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(WORKERS)
        .thread_name("http-worker")
        .build()?;
    let idle_timeout = inspector.config.http.idle_timeout;
    let has_page =
        inspector.config.http.has_status_page && listeners.iter().any(|it| it.0 == Port::Admin);
    let admin = Arc::new(Admin::new(inspector));
    if has_page {
        let admin = Arc::clone(&admin);
        workers::spawn("history", move || admin.record_history())?;
    }
    for (port, listener, tls) in listeners {
        let scheme = if tls.is_some() { "https" } else { "http" };
        match (port, listener.local_addr()?) {
            (Port::Admin, at) => tracing::info!("the admin server is at {scheme}://{at}/"),
            (Port::Metrics, at) => tracing::info!("metrics are at {scheme}://{at}/metrics"),
        }
        workers::keep_renewed(tls.as_ref(), "HTTPS")?;
        let long_answers = Arc::new(Semaphore::new(WORKERS_FOR_LONG_ANSWERS));
        let site =
            Arc::new(Site { admin: Arc::clone(&admin), port, tls, idle_timeout, long_answers });
        let (places, tasks) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), runtime.handle().clone());
        accept_on(listener, move |stream, peer| {
            let place = Arc::clone(&places).try_acquire_owned();
            let place =
                place.map_err(|_| format!("{MAX_CONNECTIONS} are open on this HTTP port"))?;
            let serving = secure(stream.into(), Arc::clone(&site), place.into());
            let note = move |why: &_| tracing::debug!("HTTP from {peer} has ended: {why}");
            tasks.spawn(async move { serving.await.inspect_err(note) });
            Ok(())
        })?;
    }
    workers::spawn("http", move || runtime.block_on(std::future::pending()))
}

/// Finds out who is calling, with a TLS handshake if the port takes one.
async fn secure(
    stream: std::net::TcpStream,
    site: Arc<Site>,
    place: Arc<OwnedSemaphorePermit>,
) -> io::Result<()> {
    // This also ends a connection whose client has stopped reading.
    SockRef::from(&stream).set_tcp_user_timeout(Some(site.idle_timeout))?;
    stream.set_nodelay(true)?;
    let [peer, local] =
        [stream.peer_addr()?, stream.local_addr()?].map(|it| it.ip().to_canonical());
    let (stream, mut caller) =
        (TcpStream::from_std(stream)?, Caller { peer, local, has_tls: false, subject: None });
    let Some(tls) = &site.tls else { return serve(stream, caller, site, place).await };
    let mut first = [0];
    timeout(HANDSHAKE_TIMEOUT, stream.peek(&mut first)).await??;
    if tls.is_unified && !ringkeeper_tls::is_handshake(&first) {
        return serve(stream, caller, site, place).await;
    }
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.context.accept_async(stream)).await?;
    let stream = stream.inspect_err(|why| {
        // A probe that only connects is not worth a warning.
        if why.kind() == io::ErrorKind::InvalidData {
            tracing::warn!("refused HTTPS from {peer}: {why}");
        }
    })?;
    // This port may trust other authorities, and only the clients' own give an identity.
    let for_clients = site.admin.client_tls().zip(stream.get_ref().1.peer_certificates());
    let client = for_clients.and_then(|(tls, chain)| tls.context.vouch_for(chain));
    (caller.has_tls, caller.subject) = (true, client.map(|it| it.subject));
    serve(stream, caller, site, place).await
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: Caller,
    site: Arc<Site>,
    place: Arc<OwnedSemaphorePermit>,
) -> io::Result<()> {
    let service = service_fn(|request| {
        answer(request, caller.clone(), Arc::clone(&site), Arc::clone(&place))
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(site.idle_timeout)
        .max_buf_size(MAX_HEAD_BYTES)
        // As `printf … | nc` does, in many a health check.
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

async fn answer(
    request: Request<Incoming>,
    caller: Caller,
    site: Arc<Site>,
    place: Arc<OwnedSemaphorePermit>,
) -> io::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let call = Call { head: request.into_parts().0, port: site.port, caller };
    let turn = match site.admin.may_take_long(&call) {
        true => Some(Arc::clone(&site.long_answers).acquire_owned().await),
        false => None,
    };
    let work = move || {
        // Kept even if the client leaves, so that abandoned requests cannot pile up.
        let _held = (place, turn);
        site.admin.answer(&call)
    };
    let reply = tokio::task::spawn_blocking(work).await?;
    Ok(reply.map(|chunks| {
        StreamBody::new(stream::iter(chunks.map(|chunk| Ok(Frame::data(chunk.into())))))
    }))
}

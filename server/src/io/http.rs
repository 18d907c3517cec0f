//! The thread that speaks HTTP. Answers are made on a few more, which may wait for the cores.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::stream;
use http_body_util::StreamBody;
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::report::Inspector;
use crate::report::admin::{Admin, Call, Port};

/// On each port. Both come out of the descriptors that clients may not take.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 << 10;
const WORKERS: usize = 4;
/// Of the workers, so that some are always free for probes and scrapes.
const WORKERS_FOR_LONG_ANSWERS: usize = 2;
const ERROR_PAUSE: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);

/// One port, and what answers on it.
struct Site {
    admin: Arc<Admin>,
    port: Port,
    idle_timeout: Duration,
    long_answers: Arc<Semaphore>,
}

pub fn spawn(
    inspector: Arc<Inspector>,
    idle_timeout: Duration,
    listeners: Vec<(Port, mio::net::TcpListener)>,
) -> io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(WORKERS)
        .thread_name("http-worker")
        .build()?;
    let admin = Arc::new(Admin::new(inspector));
    for (port, listener) in listeners {
        let _context = runtime.enter();
        let listener = TcpListener::from_std(listener.into())?;
        match (port, listener.local_addr()?) {
            (Port::Admin, address) => tracing::info!("the admin server is at http://{address}/"),
            (Port::Metrics, address) => tracing::info!("metrics are at http://{address}/metrics"),
        }
        let long_answers = Arc::new(Semaphore::new(WORKERS_FOR_LONG_ANSWERS));
        let site = Site { admin: Arc::clone(&admin), port, idle_timeout, long_answers };
        runtime.spawn(accept(listener, site.into()));
    }
    super::workers::spawn("http", move || runtime.block_on(std::future::pending()))
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let (places, mut complained_at) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), None::<Instant>);
    loop {
        let why = match (listener.accept().await, Arc::clone(&places).try_acquire_owned()) {
            (Ok((stream, peer)), Ok(place)) => {
                let site = Arc::clone(&site);
                tokio::spawn(async move {
                    if let Err(error) = serve(stream, site, place.into()).await {
                        tracing::debug!("the HTTP connection from {peer} has ended: {error}");
                    }
                });
                continue;
            }
            (Ok((_, peer)), Err(_)) => format!("{peer} came when {MAX_CONNECTIONS} were open"),
            (Err(error), _) => {
                tokio::time::sleep(ERROR_PAUSE).await;
                error.to_string()
            }
        };
        if complained_at.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            complained_at = Some(Instant::now());
            tracing::warn!("refused an HTTP connection: {why}");
        }
    }
}

async fn serve(
    stream: TcpStream,
    site: Arc<Site>,
    place: Arc<OwnedSemaphorePermit>,
) -> io::Result<()> {
    // This also ends a connection whose client has stopped reading.
    SockRef::from(&stream).set_tcp_user_timeout(Some(site.idle_timeout))?;
    stream.set_nodelay(true)?;
    let ends = [stream.peer_addr()?, stream.local_addr()?].map(|end| end.ip().to_canonical());
    let service =
        service_fn(|request| answer(request, ends, Arc::clone(&site), Arc::clone(&place)));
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
    [peer, local]: [IpAddr; 2],
    site: Arc<Site>,
    place: Arc<OwnedSemaphorePermit>,
) -> io::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let call = Call { head: request.into_parts().0, port: site.port, peer, local };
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

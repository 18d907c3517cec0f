//! Persistent watches that last through reconnections.

use futures_util::stream::{self, BoxStream, StreamExt};

use crate::error::retry;
use crate::zk::{self, AddWatchMode, Client, EventType, SessionState, WatchedEvent};

/// Sets a persistent watch, and yields its events and the session's until the session ends.
///
/// The client (0.11) does not send persistent watches to a new connection, so this sets the watch
/// again before it yields the `SyncConnected` event. Changes made in between yield no event.
pub async fn follow(
    client: &Client,
    path: &str,
    mode: AddWatchMode,
) -> Result<BoxStream<'static, WatchedEvent>, zk::Error> {
    let watcher = retry(|| client.watch(path, mode)).await?;
    let events =
        stream::unfold(Some((client.clone(), path.to_owned(), watcher)), move |state| async move {
            let (client, path, mut watcher) = state?;
            let event = watcher.changed().await;
            if event.event_type == EventType::Session {
                if event.session_state.is_terminated() {
                    return Some((event, None));
                }
                if event.session_state != SessionState::Disconnected {
                    match retry(|| client.watch(&path, mode)).await {
                        Ok(renewed) => watcher = renewed,
                        Err(_) => return Some((WatchedEvent::new_session(client.state()), None)),
                    }
                }
            }
            Some((event, Some((client, path, watcher))))
        });
    Ok(events.fuse().boxed())
}

//! The watches that commands have set, merged into one stream as zkCli's single watcher sees them.

use std::collections::HashSet;
use std::future::poll_fn;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, StreamExt};
use ringkeeper_recipes::zk::{Client, EventType, OneshotWatcher, WatchedEvent};

/// Bounds one turn, so that a busy watch cannot keep the shell from reading.
const MAX_EVENTS_A_TURN: usize = 4096;

/// What a watch is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Data,
    Children,
    Persistent,
    Recursive,
    Session,
}

/// One watch, and its events.
struct Watch {
    kind: Kind,
    path: String,
    events: BoxStream<'static, WatchedEvent>,
}

/// Those that have not ended.
#[derive(Default)]
pub struct Watches(Vec<Watch>);

impl Watches {
    pub fn of(client: &Client) -> Self {
        let states = stream::unfold(client.state_watcher(), |mut states| async move {
            Some((WatchedEvent::new_session(states.changed().await), states))
        });
        Self(vec![Watch { kind: Kind::Session, path: String::new(), events: states.boxed() }])
    }

    pub fn add_once(&mut self, kind: Kind, path: &str, watcher: OneshotWatcher) {
        self.add(kind, path, stream::once(watcher.changed()).boxed());
    }

    pub fn add(&mut self, kind: Kind, path: &str, events: BoxStream<'static, WatchedEvent>) {
        let events = events
            .filter(|event| std::future::ready(event.event_type != EventType::Session))
            .boxed();
        self.0.push(Watch { kind, path: path.to_owned(), events });
    }

    /// Returns whether there was any. The client tells the server when a watch is dropped.
    pub fn remove(&mut self, path: &str, kind: Option<Kind>) -> bool {
        let before = self.0.len();
        self.0.retain(|watch| watch.path != path || kind.is_some_and(|kind| kind != watch.kind));
        self.0.len() < before
    }

    /// The events that have arrived.
    pub async fn ready(&mut self) -> Vec<WatchedEvent> {
        poll_fn(|context| Poll::Ready(self.collect(context))).await
    }

    /// Waits for at least one event.
    pub async fn next(&mut self) -> Vec<WatchedEvent> {
        poll_fn(|context| {
            Some(self.collect(context))
                .filter(|events| !events.is_empty())
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn collect(&mut self, context: &mut Context<'_>) -> Vec<WatchedEvent> {
        let key = |event: &WatchedEvent| (event.zxid, event.event_type as u8, event.path.clone());
        let (mut events, mut seen) = (Vec::new(), HashSet::new());
        self.0.retain_mut(|watch| {
            let (first, mut open) = (events.len(), true);
            for _ in 0..MAX_EVENTS_A_TURN {
                match watch.events.poll_next_unpin(context) {
                    // The server sent one event, however many of these watches it matched.
                    Poll::Ready(Some(event)) if seen.contains(&key(&event)) => {}
                    Poll::Ready(Some(event)) => events.push(event),
                    end => {
                        open = end.is_pending();
                        break;
                    }
                }
            }
            seen.extend(events[first..].iter().map(key));
            open
        });
        events
            .sort_by_key(|event| (event.zxid, event.event_type == EventType::NodeChildrenChanged));
        events
    }
}

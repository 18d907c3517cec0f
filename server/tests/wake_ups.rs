//! Every interleaving of a core going to sleep with threads that have work for it.

#[path = "../src/core/doorbell.rs"]
mod doorbell;

use doorbell::{Doorbell, Sleep};
use loom::sync::Arc;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use loom::sync::atomic::{self, AtomicUsize};
use loom::thread;

/// One core's mailbox, with a counter for each queue and for its eventfd.
#[derive(Default)]
struct Mailbox {
    doorbell: Doorbell,
    queued: AtomicUsize,
    wake_ups: AtomicUsize,
}

/// Has `senders` threads queue one item each, while the core sleeps `sleeps` times over.
fn check(sleep: Sleep, depth: Sleep, senders: usize, sleeps: usize) {
    loom::model(move || {
        let mailbox = Arc::new(Mailbox::default());
        let send = move |mailbox: Arc<Mailbox>| {
            mailbox.queued.fetch_add(1, Release);
            mailbox.doorbell.ring(depth, || _ = mailbox.wake_ups.fetch_add(1, Release))
        };
        let send = |mailbox| thread::spawn(move || send(mailbox));
        let threads: Vec<_> = (0..senders).map(|_| send(mailbox.clone())).collect();
        let (mut seen, mut used) = (0, 0);
        for _ in 0..sleeps {
            // The last sleep has ended by its timeout, and has used up the wake-ups until then.
            used = mailbox.wake_ups.load(Acquire);
            mailbox.doorbell.set_sleep(Sleep::Awake);
            mailbox.doorbell.set_sleep(sleep);
            seen = mailbox.queued.load(Acquire);
        }
        let told = threads.into_iter().map(|it| usize::from(it.join().unwrap())).sum::<usize>();
        let wake_ups = mailbox.wake_ups.load(Relaxed);
        assert!(seen >= told || wake_ups > used, "the core sleeps with work that it was told of");
        assert!(wake_ups <= sleeps, "one sleep was ended twice");
        match sleep as u8 <= depth as u8 {
            true => assert_eq!(told, senders),
            false => assert_eq!(wake_ups, 0, "a core was woken for what does not concern it"),
        }
    });
}

#[test]
fn a_core_sees_what_is_addressed_to_it_or_is_woken() {
    for (senders, sleeps) in [(1, 1), (1, 2), (2, 1)] {
        check(Sleep::Deep, Sleep::Deep, senders, sleeps);
        check(Sleep::Light, Sleep::Deep, senders, sleeps);
    }
}

#[test]
fn any_change_wakes_a_core_with_watches_and_no_other() {
    check(Sleep::Light, Sleep::Light, 2, 1);
    check(Sleep::Deep, Sleep::Light, 1, 2);
}

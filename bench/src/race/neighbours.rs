//! One client's big deed, and what an innocent one that takes a lock sees of it.

use std::io::{self, Write as _};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringkeeper_protocol::codes::{ANY_VERSION, AddWatchMode};
use ringkeeper_protocol::{CreateMode, ErrorCode, OpCode, Request, Write};

use crate::client::Admin;
use crate::failure::check;
use crate::progress;
use crate::report::Round;
use crate::scratch::measure;
use crate::spec::Spec;
use crate::target::Target;

const ROOT: &str = "/neighbour";
const LISTED_CHILDREN: usize = 20_000;
const WCHP_PATIENCE: Duration = Duration::from_secs(60);
const DEEP_WRITES: usize = 1000;
/// A server may still be at work after the deed's client has been answered.
const AFTERMATH: Duration = Duration::from_millis(500);

/// What the neighbour does, with `count` of something.
#[derive(Clone, Copy, PartialEq)]
pub enum Deed {
    Close,
    Unwatch,
    List,
    Quota,
    Wchp,
    DeepWrite,
}

/// A deed for which all is ready.
type Ready<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

fn children(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("{ROOT}/n{number:014}"))
}

fn create(path: &str) -> Request<'_> {
    Request::create(path, b"", CreateMode::Persistent)
}

impl Deed {
    pub fn describe(self, count: usize) -> String {
        match self {
            Deed::Close => format!("a session with {count} ephemerals closes"),
            Deed::Unwatch => format!("a client with {count} watches leaves"),
            Deed::List => format!("{count} clients list {LISTED_CHILDREN} children"),
            Deed::Quota => format!("{count} nodes get a quota"),
            Deed::Wchp => format!("wchp lists {count} watches"),
            Deed::DeepWrite => format!("a node at depth {count} is written"),
        }
    }

    fn prepare(self, count: usize, target: &Target) -> Result<Ready<'_>> {
        let mut admin = Admin::connect(target)?;
        admin.expect(&[create(ROOT)], None)?;
        let watch = |admin: &mut Admin| {
            admin.expect_each(
                children(count),
                |it| Request::read(OpCode::Exists, it, true),
                Some(ErrorCode::NoNode),
            )
        };
        let close = |mut admin: Admin| -> Ready {
            Box::new(move || admin.expect(&[Request::CloseSession], None))
        };
        Ok(match self {
            Deed::Close => {
                admin.expect_each(
                    children(count),
                    |it| Request::create(it, b"", CreateMode::Ephemeral),
                    None,
                )?;
                close(admin)
            }
            Deed::Unwatch => watch(&mut admin).map(|()| close(admin))?,
            Deed::Wchp => {
                watch(&mut admin)?;
                Box::new(move || {
                    let mut stream = TcpStream::connect(admin.address())?;
                    stream.set_read_timeout(Some(WCHP_PATIENCE))?;
                    stream.write_all(b"wchp")?;
                    let listed = io::read_to_string(stream)?.matches(ROOT).count();
                    check!(listed == count, "wchp lists {listed} watches instead of {count}");
                    Ok(())
                })
            }
            Deed::List => {
                admin.expect_each(children(LISTED_CHILDREN), create, None)?;
                let mut listers =
                    (0..count).map(|_| Admin::connect(target)).collect::<Result<Vec<_>>>()?;
                Box::new(move || {
                    let list = [Request::read(OpCode::GetChildren, ROOT, false)];
                    listers.iter_mut().try_for_each(|it| it.send(&list))?;
                    listers.iter_mut().try_for_each(|it| {
                        it.receive(|_, mut reply| {
                            reply.succeeded(ROOT)?;
                            check!(reply.count()? == LISTED_CHILDREN, "a listing is not whole");
                            Ok(())
                        })
                    })?;
                    listers.into_iter().for_each(Admin::abandon);
                    Ok(())
                })
            }
            Deed::Quota => {
                admin.expect_each(children(count), create, None)?;
                Box::new(move || {
                    let quota = format!("/zookeeper/quota{ROOT}");
                    let [limits, stats] =
                        ["limits", "stats"].map(|it| format!("{quota}/zookeeper_{it}"));
                    let with = |path, data| Request::create(path, data, CreateMode::Persistent);
                    let limit = with(&limits, b"count=2000000000,bytes=-1");
                    admin.expect(&[create(&quota), limit, with(&stats, b"count=0,bytes=0")], None)
                })
            }
            Deed::DeepWrite => {
                let at = |depth| format!("{ROOT}{}", "/a".repeat(depth));
                admin.expect_each((1..=count).map(at), create, None)?;
                let (path, mode) = (Some("/elsewhere".into()), AddWatchMode::Recursive.code());
                admin.expect(&[Request::AddWatch { path, mode }], None)?;
                Box::new(move || {
                    let path = Some(at(count).into());
                    let set =
                        [Request::Write(Write::SetData { path, data: None, version: ANY_VERSION })];
                    (0..DEEP_WRITES).try_for_each(|_| admin.expect(&set, None))
                })
            }
        })
    }
}

/// The round lasts as long as the deed, if that is longer than planned. Fails if the deed costs
/// the innocent its connection, or the cluster its leader.
pub fn measure_beside(deed: Deed, label: &str, spec: &Spec, target: &Target) -> Result<Round> {
    progress::status(&format!("{label}: preparing"));
    let ready = deed.prepare(spec.count, target)?;
    let epoch = || target.epoch(target.address(0, 0));
    let epoch_before = epoch()?;
    let round = thread::scope(|scope| {
        let mut doer = None;
        let round = measure(label, spec, target, |load| {
            let mut due = Some((ready, load.hold_open()));
            load.finish_with(|_, _| {
                if let Some((ready, overtime)) = due.take() {
                    doer = Some(scope.spawn(move || {
                        let done = ready();
                        thread::sleep(AFTERMATH);
                        drop(overtime);
                        done
                    }));
                }
                Ok(())
            })
        })?;
        doer.context("the round never began")?.join().expect("it does not panic")?;
        anyhow::Ok(round)
    })?;
    ensure!(round.reconnects == 0, "the innocent client was disconnected");
    ensure!(epoch()? == epoch_before, "there was an election");
    Ok(round)
}

//! A contender for the tests and measurements in `tests/interop`, whose `contenders.py` describes
//! the commands that it takes.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs, io, thread};

use ringkeeper_recipes::zk::Client;
use ringkeeper_recipes::{Error, FairLock, Guard, Keeper, ReadWriteLock, Result};
use tokio::sync::mpsc;

fn now() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is set").as_micros()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let connector = Client::connector().with_session_timeout(Duration::from_secs(20));
    let keeper = Keeper::connect_with(connector, &env::var("SERVERS")?).await?;
    let (path, kind) = (env::var("LOCK_PATH")?, env::args().nth(1).unwrap_or_default());
    let (alone, sides) = (FairLock::new(&keeper, &path), ReadWriteLock::new(&keeper, &path));
    let take = async |limit| match kind.as_str() {
        "read" => sides.read_within(limit).await,
        "write" => sides.write_within(limit).await,
        _ => alone.acquire_within(limit).await,
    };
    let (sender, mut lines) = mpsc::unbounded_channel();
    thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.send(line)));
    let mut held: Option<Guard> = None;
    while let Some(line) = lines.recv().await.transpose()? {
        let (command, argument) = line.split_once(' ').unwrap_or((&line, ""));
        let limit = argument.parse().map_or(Duration::MAX, Duration::from_millis);
        match (command, &held) {
            ("take", _) => match take(limit).await {
                Err(Error::Timeout(_)) => println!("timeout"),
                guard => {
                    held = Some(guard?);
                    println!("holding");
                }
            },
            ("cancel", _) if tokio::time::timeout(limit, take(Duration::MAX)).await.is_err() => {
                println!("cancelled")
            }
            ("token", Some(guard)) => println!("{}", guard.token()),
            ("lost", Some(guard)) => {
                guard.lost().await;
                println!("lost");
            }
            ("release", _) => {
                held.take().ok_or("it holds nothing")?.release().await?;
                println!("released");
            }
            ("count", _) => {
                for _ in 0..argument.parse()? {
                    let (guard, file) = (take(Duration::MAX).await?, env::var("COUNTER")?);
                    let before = fs::read_to_string(&file)?;
                    thread::sleep(Duration::from_millis(5));
                    fs::write(file, format!("{before}{}\n", guard.token()))?;
                    guard.release().await?;
                }
                println!("counted");
            }
            ("time", _) => {
                let mut times = Vec::new();
                for _ in 0..argument.parse()? {
                    let (asked, guard, granted) = (now(), take(Duration::MAX).await?, now());
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    times.push(format!("{asked},{granted},{}", now()));
                    guard.release().await?;
                }
                println!("{}", times.join(" "));
            }
            _ => return Err(format!("cannot do {line:?}").into()),
        }
    }
    Ok(())
}

//! Ten buyers deduct from one stock under a lock. Half-way, the ensemble's leader is killed.
//! Nothing is oversold, and every buyer knows exactly what it bought.
//!
//! This starts three servers of its own on loopback, so that there is a leader to kill.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::try_join_all;
use ringkeeper_harness::Setup;
use ringkeeper_recipes::zk::{self, Acls, Client, CreateMode, CreateOptions};
use ringkeeper_recipes::{FairLock, Keeper, Lease, Result, is_interrupted};

const BUYERS: usize = 10;
const STOCK: usize = 100;
const PLAIN: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut ensemble = Setup::new().ensemble(3);
    let servers = ensemble.connect_string();
    let connector = Client::connector().with_session_timeout(Duration::from_secs(30));
    let connect = || Keeper::connect_with(connector.clone(), &servers);

    let shop = connect().await?.client().await?;
    shop.create("/stock", STOCK.to_string().as_bytes(), &PLAIN).await?;
    shop.create("/orders", b"", &PLAIN).await?;
    drop(shop);
    let buyers = try_join_all((0..BUYERS).map(|_| connect())).await?;

    let (sold, half_way) = (Cell::new(0), tokio::sync::Notify::new());
    let buy_all = async |(buyer, keeper)| -> Result<()> {
        let lock = FairLock::new(keeper, "/locks/stock");
        for number in 1.. {
            let guard = lock.acquire().await?;
            let bought = buy_one(&guard, &format!("/orders/buyer{buyer}-{number}")).await?;
            guard.release().await?;
            if !bought {
                println!("buyer {buyer} bought {}", number - 1);
                break;
            } else if sold.replace(sold.get() + 1) == STOCK / 2 {
                half_way.notify_one();
            }
        }
        Ok(())
    };
    let kill_leader = async {
        half_way.notified().await;
        let leader = ensemble.leader();
        ensemble[leader].kill();
        println!("killed the leader, server {}, after {} sales", leader + 1, sold.get());
        Ok(())
    };
    tokio::try_join!(try_join_all(buyers.iter().enumerate().map(buy_all)), kill_leader)?;

    let audit = connect().await?.client().await?;
    audit.sync("/").await?;
    let (left, orders) = (stock(&audit).await?, audit.list_children("/orders").await?.len());
    println!("{STOCK} in stock, {} sold, {orders} orders, {left} left", sold.get());
    assert_eq!((sold.get(), orders, left), (STOCK, STOCK, 0));
    Ok(())
}

async fn stock(client: &Client) -> Result<usize, zk::Error> {
    let (text, _) = client.get_data("/stock").await?;
    Ok(String::from_utf8_lossy(&text).parse().expect("the stock is a number"))
}

/// Returns false when the stock has run out.
async fn buy_one(lock: &Lease, order: &str) -> Result<bool, zk::Error> {
    loop {
        match try_to_buy(lock, order).await {
            Err(error) if is_interrupted(&error) => {}
            outcome => return outcome,
        }
    }
}

async fn try_to_buy(lock: &Lease, order: &str) -> Result<bool, zk::Error> {
    // If the last try's answer was lost with the leader, its order says whether it went through.
    lock.client().sync(order).await?;
    if lock.client().check_stat(order).await?.is_some() {
        return Ok(true);
    }
    let Some(left) = stock(lock.client()).await?.checked_sub(1) else { return Ok(false) };
    // The write names no version: only the lock keeps two buyers from selling the same item.
    let mut purchase = lock.transaction()?;
    purchase.add_set_data("/stock", left.to_string().as_bytes(), None)?;
    purchase.add_create(order, b"", &PLAIN)?;
    purchase.commit().await?;
    Ok(true)
}

#[test]
fn runs() {
    main().unwrap();
}

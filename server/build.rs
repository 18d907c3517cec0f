//! Records when the server was built, which `srvr` prints and some clients parse.

use jiff::Timestamp;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    let built = match std::env::var("SOURCE_DATE_EPOCH") {
        Ok(seconds) => Timestamp::from_second(seconds.parse()?)?,
        Err(_) => Timestamp::now(),
    };
    // ZooKeeper's older format, because go-zookeeper parses no other.
    println!("cargo::rustc-env=RINGKEEPER_BUILT_ON={}", built.strftime("%m/%d/%Y %H:%M UTC"));
    Ok(())
}

//! The storage crate's tests. `RINGKEEPER_SEEDS=N` runs each seeded one with N seeds.

mod apply;
mod costs;
mod crashes;
mod damage;
mod directories;
mod fixtures;
mod member;
mod model;
mod reuse;
mod space;
mod support;
mod workload;

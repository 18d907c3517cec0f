//! The recipes under contention, on connections that keep breaking at the worst moment.

mod caches;
mod coordination;
mod elections;
mod locks;
mod saboteur;
mod world;

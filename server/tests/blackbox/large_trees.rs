//! Requests whose work grows with the tree, and is done in slices.

use ringkeeper_harness::{Setup, op};
use ringkeeper_protocol::{OpCode, Reader};

use crate::support::populate;

with_one_and_four_shards!(a_count_of_many_nodes_is_of_the_moment_it_was_asked);

fn a_count_of_many_nodes_is_of_the_moment_it_was_asked(setup: Setup) {
    const CHILDREN: usize = 20_000;
    let server = setup.standalone();
    let mut client = server.client();
    client.ok(&op::create("/top", b""));
    populate(&mut client, "/top/many", CHILDREN);

    let count = || op::read(OpCode::GetAllChildrenNumber, "/top", false);
    let replies = client.all_ok(&[count(), op::delete("/top/many/0"), count(), op::get("/top")]);
    let counted = |index: usize| Reader::new(&replies[index].body).int().unwrap() as usize;
    assert_eq!((counted(0), counted(2)), (CHILDREN + 1, CHILDREN));
}

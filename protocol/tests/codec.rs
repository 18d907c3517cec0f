//! Seeded property tests of the codec.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use ringkeeper_protocol::wire::{FrameError, split_frame};
use ringkeeper_protocol::*;

fn text() -> impl Strategy<Value = Text<'static>> {
    option::of(".{0,12}".prop_map(Into::into))
}

fn data() -> impl Strategy<Value = Option<&'static [u8]>> {
    option::of(select(vec![&b""[..], b"\0", b"\xff\xff\xff\xff", &[7; 300]]))
}

fn acl() -> impl Strategy<Value = Option<Vec<Acl<'static>>>> {
    let entry = (any::<i32>(), text(), text());
    option::of(vec(entry.prop_map(|(perms, scheme, id)| Acl { perms, scheme, id }), 0..3))
}

fn write() -> impl Strategy<Value = Write<'static>> {
    use OpCode::{Create2, CreateContainer, CreateTtl};
    let opcode = select(vec![OpCode::Create, Create2, CreateContainer, CreateTtl]);
    let create = (opcode, text(), data(), acl(), any::<(i32, i64)>()).prop_map(
        |(opcode, path, data, acl, (flags, ttl_ms))| {
            let ttl_ms = if opcode == CreateTtl { ttl_ms } else { -1 };
            Write::Create(Create { opcode, path, data, acl, flags, ttl_ms })
        },
    );
    let delete = (text(), any::<i32>()).prop_map(|(path, version)| Write::Delete { path, version });
    let set = (text(), data(), any::<i32>());
    let set = set.prop_map(|(path, data, version)| Write::SetData { path, data, version });
    prop_oneof![create, delete, set]
}

fn read(opcodes: Vec<OpCode>) -> impl Strategy<Value = Read<'static>> {
    (select(opcodes), text(), any::<bool>()).prop_map(|(opcode, path, watch)| {
        let has_watch = !matches!(opcode, OpCode::GetAcl | OpCode::GetAllChildrenNumber);
        Read { opcode, path, watch: watch && has_watch }
    })
}

fn request() -> impl Strategy<Value = Request<'static>> {
    use OpCode::{Exists, GetAcl, GetAllChildrenNumber, GetChildren, GetChildren2, GetData};
    let reads = vec![Exists, GetData, GetAcl, GetChildren, GetChildren2, GetAllChildrenNumber];
    let check = (text(), any::<i32>()).prop_map(|(path, version)| Write::Check { path, version });
    let lists = select(vec![3, 5]).prop_flat_map(|n| vec(option::of(vec(text(), 0..3)), n));
    let small = (text(), text(), data(), acl(), any::<i32>(), any::<Index>());
    prop_oneof![
        read(reads).prop_map(Request::Read),
        write().prop_map(Request::Write),
        vec(prop_oneof![write(), check], 0..4).prop_map(Request::Multi),
        vec(read(vec![GetData, GetChildren]), 0..4).prop_map(Request::MultiRead),
        (any::<i64>(), lists).prop_map(|(zxid, lists)| {
            Request::SetWatches(SetWatches { relative_zxid: Zxid(zxid), lists })
        }),
        small.prop_map(|(first, second, data, acl, number, choice)| {
            let path = || first.clone();
            let from_config = number.into();
            let all = [
                Request::Write(Write::SetAcl { path: path(), acl, version: number }),
                Request::Reconfig {
                    joining: path(),
                    leaving: None,
                    new_members: second,
                    from_config,
                },
                Request::Sync { path: path() },
                Request::AddWatch { path: path(), mode: number },
                Request::CheckWatches { path: path(), kind: number },
                Request::RemoveWatches { path: path(), kind: number },
                Request::GetEphemerals { prefix: path() },
                Request::Auth { scheme: path(), credential: data },
                Request::Sasl { token: data },
                Request::WhoAmI,
                Request::Ping,
                Request::CloseSession,
            ];
            choice.get(&all).clone()
        }),
    ]
}

fn decode(content: &[u8]) -> Result<(i32, Request<'_>, usize), DecodeError> {
    let mut reader = Reader::new(content);
    let header = RequestHeader::decode(&mut reader)?;
    Ok((header.xid, Request::decode(header.opcode, &mut reader)?, reader.rest().len()))
}

fn frame(xid: i32, request: &Request<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    request.encode_frame(xid, &mut out);
    out
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(2181),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn requests_round_trip(xid: i32, request in request()) {
        let bytes = frame(xid, &request);
        let (content, rest) = split_frame(&bytes, usize::MAX).unwrap().unwrap();
        prop_assert!(rest.is_empty());
        prop_assert_eq!(decode(content), Ok((xid, request, 0)));
    }

    #[test]
    fn a_cut_request_waits_as_a_frame_and_fails_as_a_body(request in request(), at: Index) {
        let bytes = frame(1, &request);
        let cut = &bytes[..at.index(bytes.len())];
        prop_assert_eq!(split_frame(cut, usize::MAX), Ok(None));
        prop_assert!(decode(cut.get(4..).unwrap_or_default()).is_err());
    }

    #[test]
    fn whatever_damage_decodes_also_round_trips(request in request(), at: Index, noise: [u8; 4]) {
        let mut bytes = frame(1, &request);
        let start = at.index(bytes.len() - 3);
        bytes[start..start + 4].copy_from_slice(&noise);
        if let Ok((xid, damaged, _)) = decode(&bytes[4..]) {
            let again = frame(xid, &damaged);
            prop_assert_eq!(decode(&again[4..]), Ok((xid, damaged, 0)));
        }
    }

    #[test]
    fn stats_round_trip(bytes in vec(any::<u8>(), Stat::SIZE)) {
        let mut again = Vec::new();
        Stat::decode(&mut Reader::new(&bytes)).unwrap().encode(&mut again);
        prop_assert_eq!(again, bytes);
    }

    #[test]
    fn handshakes_round_trip(timeout_ms: i32, id: i64, password: [u8; 16], read_only: Option<bool>) {
        let (session, last_zxid_seen) = (SessionId(id), Zxid(!id));
        let (mut asked, mut answered) = (Vec::new(), Vec::new());
        let request =
            ConnectRequest { last_zxid_seen, timeout_ms, session, password: &password, read_only };
        request.encode(&mut asked);
        prop_assert_eq!(ConnectRequest::decode(&mut Reader::new(&asked)), Ok(request));
        let response = ConnectResponse { timeout_ms, session, password, read_only };
        response.encode(&mut answered);
        prop_assert_eq!(answered.len(), 36 + usize::from(read_only.is_some()));
        prop_assert_eq!(ConnectResponse::decode(&mut Reader::new(&answered)), Ok(response));
    }
}

#[test]
fn get_data_has_the_documented_bytes() {
    let request = Request::Read(Read::new(OpCode::GetData, "/a", true));
    assert_eq!(frame(7, &request), b"\0\0\0\x0f\0\0\0\x07\0\0\0\x04\0\0\0\x02/a\x01");
}

#[test]
fn claimed_sizes_are_refused_before_any_bytes_arrive() {
    assert_eq!(split_frame(b"\xff\xff\xff\xfe", 10), Err(FrameError::Negative(-2)));
    assert_eq!(split_frame(b"\0\0\0\x0b", 10), Err(FrameError::TooLarge { length: 11, limit: 10 }));
    let huge_list = Reader::new(b"\x7f\xff\xff\xff").list(Reader::text);
    assert_eq!(huge_list, Err(DecodeError::Truncated { needed: 4, left: 0 }));
}

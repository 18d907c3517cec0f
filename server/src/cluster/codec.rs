//! The frames that follow the preambles on a link: a length, a checksum, then a payload.

use ringkeeper_storage::archive;

use super::message::PeerMessage;

const HEADER_BYTES: usize = 8;
/// A payload's first byte names its family of messages. A member skips the families that it does
/// not know, so a release that adds one can be rolled out one member at a time.
const PEER_MESSAGES: u8 = 0;
/// Above the largest request that `jute.maxbuffer` can allow.
const MAX_FRAME_BYTES: usize = 256 << 20;

pub fn put_message(out: &mut Vec<u8>, message: &PeerMessage) {
    let start = out.len();
    put_keep_alive(out);
    out.push(PEER_MESSAGES);
    *out = archive::append(message, std::mem::take(out));
    let (header, payload) = out[start..].split_at_mut(HEADER_BYTES);
    let fields = [payload.len() as u32, crc32c::crc32c(payload)];
    header.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
}

/// An empty frame.
pub fn put_keep_alive(out: &mut Vec<u8>) {
    out.extend([0; HEADER_BYTES]);
}

/// Moves `input` past the frames that it has read. Returns `None` if more must arrive.
pub fn take_message(input: &mut &[u8]) -> Result<Option<PeerMessage>, String> {
    while let Some((header, rest)) = input.split_first_chunk::<HEADER_BYTES>() {
        let [length, checksum] = [0, 1].map(|at| u32::from_le_bytes(header.as_chunks().0[at]));
        if length as usize > MAX_FRAME_BYTES {
            return Err(format!("it sent a frame of {length} bytes"));
        }
        let Some((payload, rest)) = rest.split_at_checked(length as usize) else { break };
        if crc32c::crc32c(payload) != checksum {
            return Err("it sent a frame with a wrong checksum; check the network".into());
        }
        *input = rest;
        if let [PEER_MESSAGES, message @ ..] = payload {
            return archive::decode(message).map(Some).map_err(|error| error.to_string());
        }
    }
    Ok(None)
}

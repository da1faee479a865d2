//! The frame filter, judged by the parser that lapin uses.

use std::collections::BTreeSet;

use ackgate::{
    broker::{filter::FrameFilter, headers},
    lease::escape,
};
use amq_protocol::{
    frame::{AMQPFrame, parse_frame},
    protocol::{AMQPClass, basic::AMQPMethod},
};

use crate::frames::{self, Delivery, HEADER, METHOD, frame};

/// The least that AMQP allows.
const FRAME_MAX: usize = 4096;

/// Feeds the filter as a socket does. `None` if it refuses the stream.
fn filtered(input: &[u8], piece_bytes: usize) -> Option<Vec<u8>> {
    let mut filter = FrameFilter::new(None);
    let tune =
        [&b"\0\x0A\0\x1E\x07\xFF"[..], &(FRAME_MAX as u32).to_be_bytes(), b"\0\x3C"].concat();
    filter.filter(&frame(METHOD, &tune), &mut Vec::new()).unwrap();
    let (mut waiting, mut output) = (Vec::new(), Vec::new());
    for piece in input.chunks(piece_bytes) {
        waiting.extend(piece);
        let taken = filter.filter(&waiting, &mut output).ok()?;
        waiting.drain(..taken);
    }
    Some(output)
}

fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok() && !bytes.contains(&0)
}

fn assert_spelt(raw: &[u8], text: &str) {
    match escape(raw) {
        _ if is_text(raw) => assert_eq!(text.as_bytes(), raw),
        escaped if escaped.len() <= 255 => assert_eq!(text, escaped),
        escaped => assert_eq!(text[..200], escaped[..200]),
    }
}

pub fn deliveries_become_readable(choices: &[u8]) {
    let sent = frames::delivery(choices);
    let output = filtered(&sent.wire, usize::MAX).expect("the stream is AMQP");
    let mut rest = &output[..];
    let parsed = [(); 3].map(|()| {
        let (after, frame) = parse_frame(rest).expect("lapin can read each frame");
        assert!(rest.len() - after.len() <= FRAME_MAX);
        rest = after;
        frame
    });
    let [
        AMQPFrame::Method(1, AMQPClass::Basic(method)),
        AMQPFrame::Header(1, header),
        AMQPFrame::Body(1, body),
    ] = parsed
    else {
        panic!("the frames changed their kinds")
    };
    assert_eq!((body, header.body_size, rest), (sent.body.clone(), 20, &[][..]));
    if !(sent.has_bad_text || sent.is_too_deep || sent.header_frame_bytes > FRAME_MAX) {
        return assert_eq!(output, sent.wire, "what needs no mending is left alone");
    }

    let routing_key = match method {
        AMQPMethod::Deliver(method) => method.routing_key,
        AMQPMethod::GetOk(method) => method.routing_key,
        AMQPMethod::Return(method) => method.routing_key,
        other => panic!("the method became {other:?}"),
    };
    assert_spelt(&sent.routing_key, routing_key.as_str());
    let message_id = header.properties.message_id();
    assert_eq!(message_id.is_some(), sent.message_id.is_some());
    if let (Some(raw), Some(text)) = (&sent.message_id, message_id) {
        assert_spelt(raw, text.as_str());
    }
    assert_marked(&sent, header.properties.headers().as_ref().expect("it has a mark").inner());
}

fn assert_marked(sent: &Delivery, table: &headers::Headers) {
    let escaped = headers::text(table, headers::ESCAPED).unwrap_or_default();
    let bad_id = sent.message_id.as_ref().is_some_and(|id| !is_text(id));
    assert_eq!(escaped.contains("message_id"), bad_id);
    assert_eq!(escaped.contains("routing_key"), !is_text(&sent.routing_key));

    let is_mark = |name: &[u8]| name.starts_with(headers::PREFIX.as_bytes());
    let mut names = table.keys().map(|name| name.as_str());
    let unreadable = names.any(|name| is_mark(name.as_bytes()) && name != headers::ESCAPED);
    assert!(unreadable || !sent.is_too_deep);
    if !unreadable {
        let (good, bad): (Vec<_>, Vec<_>) =
            sent.header_names.iter().partition(|name| is_text(name));
        let good: BTreeSet<_> = good.into_iter().filter(|name| !is_mark(name)).collect();
        let kept = table.keys().filter(|name| !is_mark(name.as_str().as_bytes())).count();
        assert_eq!(kept, good.len() + bad.len(), "no header is lost without a mark");
    }
}

/// The bytes are tried as a stream, as payloads, and as damage to a delivery.
pub fn pieces_do_not_matter(bytes: &[u8]) {
    let Some((&[piece, high, low, damage], rest)) = bytes.split_first_chunk() else { return };
    let mut damaged = frames::delivery(rest).wire;
    let place = usize::from(u16::from_be_bytes([high, low])) % damaged.len();
    damaged[place] = damage;
    let payloads = [frame(METHOD, rest), frame(HEADER, rest)].concat();
    assert!(filtered(&payloads, usize::MAX).is_some(), "a payload is for lapin to refuse");
    for stream in [rest, &payloads, &damaged] {
        assert_eq!(filtered(stream, usize::from(piece) + 1), filtered(stream, usize::MAX));
    }
}

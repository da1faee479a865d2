//! Lease IDs come from clients, so the decoder takes any text.

use ackgate::lease::{Fingerprint, LeaseId, Scope};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Buf;

fn orders() -> Scope {
    Scope::new("/", "orders")
}

pub fn round_trip(bytes: &[u8]) {
    let Some(mut bytes) = bytes.get(..49) else { return };
    let print = Fingerprint { key: std::array::from_fn(|_| bytes.get_u8()), body: bytes.get_u64() };
    let id = LeaseId {
        issuer: bytes.get_u64(),
        session: bytes.get_u32(),
        serial: bytes.get_uint(6),
        token: bytes.get_u64(),
        print: (bytes.get_u8() > 127).then_some(print),
    };
    let text = id.encode(&orders());
    assert!(text.len() <= 96);
    assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
    assert_eq!(LeaseId::decode(&text, &orders()), Some(id));
    for other in [Scope::new("/", "order"), Scope::new("/o", "rders")] {
        assert_eq!(LeaseId::decode(&text, &other), None);
    }

    let (place, character) = (usize::from(bytes.get_u8()) % text.len(), char::from(bytes.get_u8()));
    let (before, after) = text.split_at(place);
    let changed = format!("{before}{character}{}", &after[1..]);
    for damaged in [before, &changed, &format!("{text}{character}"), &format!("{text}=")] {
        assert!(damaged == text || LeaseId::decode(damaged, &orders()).is_none(), "{damaged}");
    }
}

/// Anyone can compute the check, so the bytes are also tried with a right one, and a right version.
pub fn one_spelling(bytes: &[u8]) {
    let checked =
        |bytes: &[u8]| URL_SAFE_NO_PAD.encode([bytes, &orders().digest::<6>(bytes)].concat());
    let short = &bytes[..bytes.len() % 80];
    let versioned = [&[1], short].concat();
    for text in [
        String::from_utf8_lossy(short).into_owned(),
        checked(bytes),
        checked(short),
        checked(&versioned),
    ] {
        if let Some(id) = LeaseId::decode(&text, &orders()) {
            assert_eq!(id.encode(&orders()), text);
        }
    }
    let whole = [27, 47].contains(&versioned.len());
    assert_eq!(LeaseId::decode(&checked(&versioned), &orders()).is_some(), whole);
}

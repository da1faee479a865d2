//! Lease IDs. This is a stored format; `docs/formats.md` describes it.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::{Buf, BufMut};

const VERSION: u8 = 1;
const SERIAL_BYTES: usize = 6;
const CHECK_BYTES: usize = 6;

/// Stands for one queue of one vhost, and binds lease IDs and records to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope(pub [u8; 32]);

impl Scope {
    pub fn new(vhost: &str, queue: &str) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&(vhost.len() as u32).to_be_bytes());
        hasher.update(vhost.as_bytes()).update(queue.as_bytes());
        Self(hasher.finalize().into())
    }

    pub fn digest<const N: usize>(&self, bytes: &[u8]) -> [u8; N] {
        prefix(blake3::keyed_hash(&self.0, bytes))
    }
}

pub(super) fn prefix<const N: usize>(hash: blake3::Hash) -> [u8; N] {
    std::array::from_fn(|index| hash.as_bytes()[index])
}

pub type KeyDigest = [u8; 12];

/// What the store needs to know of a keyed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub key: KeyDigest,
    pub body: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseId {
    /// Random for each gateway process.
    pub issuer: u64,
    pub session: u32,
    pub serial: u64,
    /// Unguessable. It names the lease in the store.
    pub token: u64,
    pub print: Option<Fingerprint>,
}

impl LeaseId {
    pub const MAX_CHARS: usize = 96;

    pub fn encode(&self, scope: &Scope) -> String {
        let mut bytes = Vec::with_capacity(64);
        bytes.put_u8(VERSION);
        bytes.put_u64(self.issuer);
        bytes.put_u32(self.session);
        bytes.put_uint(self.serial, SERIAL_BYTES);
        bytes.put_u64(self.token);
        if let Some(print) = self.print {
            bytes.put_slice(&print.key);
            bytes.put_u64(print.body);
        }
        let check: [u8; CHECK_BYTES] = scope.digest(&bytes);
        bytes.put_slice(&check);
        URL_SAFE_NO_PAD.encode(bytes)
    }

    /// `None` for anything but a lease ID of this queue.
    pub fn decode(text: &str, scope: &Scope) -> Option<Self> {
        if text.len() > Self::MAX_CHARS {
            return None;
        }
        let mut buffer = [0; Self::MAX_CHARS];
        let length = URL_SAFE_NO_PAD.decode_slice(text, &mut buffer).ok()?;
        let (mut rest, check) = buffer[..length].split_last_chunk::<CHECK_BYTES>()?;
        if scope.digest(rest) != *check || rest.try_get_u8().ok()? != VERSION {
            return None;
        }
        Some(Self {
            issuer: rest.try_get_u64().ok()?,
            session: rest.try_get_u32().ok()?,
            serial: rest.try_get_uint(SERIAL_BYTES).ok()?,
            token: rest.try_get_u64().ok()?,
            print: match rest.split_first_chunk() {
                Some((key, body)) => {
                    Some(Fingerprint { key: *key, body: u64::from_be_bytes(body.try_into().ok()?) })
                }
                None if rest.is_empty() => None,
                None => return None,
            },
        })
    }
}

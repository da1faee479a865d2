//! Encodes the responses that carry messages.
//!
//! tonic would copy each body into a buffer that keeps its size for the life of the stream. Here a
//! large body is sent from where it is held, and one in the temporary file a chunk at a time, so a
//! client that stops reading costs no memory beyond its messages'.

use std::{
    collections::VecDeque,
    io, mem,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use http_body::Frame;
use parking_lot::Mutex;
use prost::{
    Message,
    encoding::{self, WireType, encode_key, encode_varint, encoded_len_varint},
};
use tokio::sync::Semaphore;
use tonic::{Status, body::Body, codegen::http};

use crate::{
    broker::held::{COPIED_BYTES, Form, HeldMessage, MessageStorage, encode_up_to_body},
    gateway::{Leased, Response, Sending, Ticket},
    proto::LeaseResponse,
};

/// Responses that are ready go out together, up to about this size.
const WRITE_BYTES: usize = 64 << 10;
/// What is read from the file at once, and what is when memory has no room for that.
const CHUNK_BYTES: u64 = 64 << 10;
const LEAST_CHUNK_BYTES: u64 = 8 << 10;
/// Field numbers: `ConsumeResponse.batch`, the `deliveries` of that and of `LeaseResponse`, and those
/// of a `Delivery` that differ for each lease.
const BATCH: u32 = 2;
const DELIVERIES: u32 = 1;
const LEASE_ID: u32 = 1;
const CHECKPOINT: u32 = 10;
const FENCE: u32 = 11;

/// In a response's extensions, it takes the place of the body that tonic would encode.
#[derive(Clone)]
pub(super) struct Encoded(Arc<Mutex<Body>>);

/// A layer of the server, after tonic's own encoding.
pub(super) fn use_encoded(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(Encoded(body)) = response.extensions_mut().remove() {
        *response.body_mut() = mem::take(&mut *body.lock());
    }
    response
}

impl Encoded {
    /// It ends at the first error.
    pub fn stream(
        storage: Arc<MessageStorage>,
        responses: BoxStream<'static, Result<Response, Status>>,
    ) -> Self {
        Encoder::new(storage, Some(responses)).into()
    }

    /// `rest` has the response's other fields.
    pub fn lease(
        storage: Arc<MessageStorage>,
        rest: &LeaseResponse,
        deliveries: Vec<Sending>,
        leased: Leased,
    ) -> Self {
        let mut encoder = Encoder::new(storage, None);
        encoder.deliveries(deliveries, |_| rest.encode_to_vec());
        encoder.end(Status::ok(""));
        encoder.leased = Some(leased);
        encoder.into()
    }

    /// `unsent` stands in for the body, which tonic must not encode.
    pub fn into_response<T>(self, unsent: T) -> tonic::Response<T> {
        let mut response = tonic::Response::new(unsent);
        response.extensions_mut().insert(self);
        response
    }
}

impl From<Encoder> for Encoded {
    fn from(encoder: Encoder) -> Self {
        Self(Arc::new(Body::new(encoder).into()))
    }
}

/// Bytes, and what must stay counted against a limit until they have been written.
struct Counted<B, T>(B, T);

impl<B: AsRef<[u8]>, T> AsRef<[u8]> for Counted<B, T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

enum Part {
    Ready(Bytes),
    /// These bytes of a message that is read a chunk at a time, as one in the file is.
    Unread(Arc<HeldMessage>, Range<u64>),
    End(Status),
}

struct Encoder {
    storage: Arc<MessageStorage>,
    /// `None` once it has ended.
    responses: Option<BoxStream<'static, Result<Response, Status>>>,
    parts: VecDeque<Part>,
    /// What follows `parts`, with the messages, requests and checkpoints that it is for.
    buffer: Vec<u8>,
    counted: (Vec<Arc<HeldMessage>>, Vec<Ticket>, Vec<Bytes>),
    reading: Option<BoxFuture<'static, io::Result<Bytes>>>,
    /// One chunk that memory has no room for may be unwritten at a time.
    uncounted_chunk: Arc<Semaphore>,
    leased: Option<Leased>,
}

impl Encoder {
    fn new(
        storage: Arc<MessageStorage>,
        responses: Option<BoxStream<'static, Result<Response, Status>>>,
    ) -> Self {
        Self {
            storage,
            responses,
            parts: VecDeque::new(),
            buffer: Vec::new(),
            counted: Default::default(),
            reading: None,
            uncounted_chunk: Semaphore::new(1).into(),
            leased: None,
        }
    }

    fn take_ready_responses(&mut self, cx: &mut Context<'_>) {
        while self.parts.is_empty()
            && self.buffer.len() < WRITE_BYTES
            && let Some(Poll::Ready(next)) =
                self.responses.as_mut().map(|it| it.poll_next_unpin(cx))
        {
            match next {
                Some(Ok(Response::Deliveries(deliveries))) => {
                    self.deliveries(deliveries, |bytes| {
                        let mut field = Vec::new();
                        start_field(BATCH, bytes, &mut field);
                        field
                    })
                }
                Some(Ok(Response::Other(response, ticket))) => {
                    self.start_message(response.encoded_len() as u64, response.encoded_len());
                    response.encode_raw(&mut self.buffer);
                    self.counted.1.extend(ticket);
                }
                Some(Err(status)) => self.end(status),
                None => self.end(Status::ok("")),
            }
        }
        self.flush();
    }

    /// Writes gRPC's prefix of a message, of which about `copied` bytes go into the buffer.
    fn start_message(&mut self, bytes: u64, copied: usize) {
        self.buffer.reserve(5 + copied);
        self.buffer.put_u8(0);
        self.buffer.put_u32(bytes as u32);
    }

    /// Writes one message: what `before` makes of the deliveries' size, and then the deliveries.
    fn deliveries(&mut self, deliveries: Vec<Sending>, before: impl FnOnce(u64) -> Vec<u8>) {
        let layouts: Vec<_> = deliveries.iter().map(Layout::of).collect();
        let bytes = layouts.iter().map(|layout| field_bytes(layout.bytes)).sum();
        let before = before(bytes);
        let apart: u64 = layouts.iter().map(|layout| layout.apart).sum();
        let bytes = before.len() as u64 + bytes;
        self.start_message(bytes, if apart == 0 { bytes as usize } else { 0 });
        self.buffer.extend(before);
        for (sending, layout) in deliveries.into_iter().zip(layouts) {
            let Sending { lease_id, message, fence, checkpoint } = sending;
            start_field(DELIVERIES, layout.bytes, &mut self.buffer);
            encoding::string::encode(LEASE_ID, &lease_id, &mut self.buffer);
            if fence > 0 {
                encoding::uint64::encode(FENCE, &fence, &mut self.buffer);
            }
            if !checkpoint.is_empty() {
                encoding::bytes::encode(CHECKPOINT, &checkpoint, &mut self.buffer);
                self.counted.2.push(checkpoint);
            }
            match (&message.form, layout.head) {
                (Form::InMemory(received), None) => {
                    received.delivery.encode_raw(&mut self.buffer);
                    self.counted.0.push(message);
                }
                (Form::InMemory(received), Some(head)) => {
                    self.buffer.extend(head);
                    self.flush();
                    let body = Counted(received.message().body.clone(), message);
                    self.parts.push_back(Part::Ready(Bytes::from_owner(body)));
                }
                (Form::Relayed(relayed), _) if layout.apart == 0 => {
                    self.buffer.extend_from_slice(relayed.in_memory().map_or(&[], |bytes| bytes));
                    self.counted.0.push(message);
                }
                _ => {
                    self.flush();
                    self.parts.push_back(Part::Unread(message, 0..layout.apart));
                }
            }
        }
    }

    fn end(&mut self, status: Status) {
        self.flush();
        self.responses = None;
        self.parts.push_back(Part::End(status));
    }

    fn flush(&mut self) {
        if !self.buffer.is_empty() {
            let buffer = Counted(mem::take(&mut self.buffer), mem::take(&mut self.counted));
            self.parts.push_back(Part::Ready(Bytes::from_owner(buffer)));
        }
    }

    fn read_chunk(&mut self, message: Arc<HeldMessage>, left: Range<u64>) {
        let charge = self.storage.try_memory(CHUNK_BYTES.min(left.end - left.start));
        let most = if charge.is_some() { CHUNK_BYTES } else { LEAST_CHUNK_BYTES };
        let end = left.end.min(left.start + most);
        if end < left.end {
            self.parts.push_front(Part::Unread(message.clone(), end..left.end));
        }
        let turn = charge.is_none().then(|| self.uncounted_chunk.clone().acquire_owned());
        let read = async move {
            let turn = futures::future::OptionFuture::from(turn).await;
            let chunk = tokio::task::spawn_blocking(move || message.read_encoded(left.start..end));
            Ok(Bytes::from_owner(Counted(chunk.await??, (charge, turn))))
        };
        self.reading = Some(read.boxed());
    }
}

impl http_body::Body for Encoder {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        loop {
            if let Some(reading) = &mut this.reading {
                let chunk = ready!(reading.poll_unpin(cx));
                this.reading = None;
                return Poll::Ready(Some(chunk.map(Frame::data).map_err(|error| {
                    Status::unavailable(format!("cannot read the temporary file: {error}"))
                })));
            }
            this.take_ready_responses(cx);
            match this.parts.pop_front() {
                Some(Part::Ready(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                Some(Part::Unread(message, left)) => this.read_chunk(message, left),
                Some(Part::End(status)) => {
                    this.leased.take().into_iter().for_each(Leased::sent);
                    let mut trailers = http::HeaderMap::new();
                    let added = status.add_header(&mut trailers);
                    return Poll::Ready(Some(added.map(|()| Frame::trailers(trailers))));
                }
                None if this.responses.is_none() => return Poll::Ready(None),
                None => return Poll::Pending,
            }
        }
    }
}

/// How one delivery is written.
struct Layout {
    bytes: u64,
    /// Of those, the ones that are not copied into the buffer.
    apart: u64,
    /// What comes before a large body in memory.
    head: Option<Vec<u8>>,
}

impl Layout {
    fn of(Sending { lease_id, message, fence, checkpoint }: &Sending) -> Self {
        let (copied, apart, head) = match &message.form {
            Form::InMemory(received) if message.meta.body_bytes <= COPIED_BYTES => {
                (received.delivery.encoded_len(), 0, None)
            }
            Form::InMemory(received) => {
                let head = encode_up_to_body(&received.delivery);
                (head.len(), message.meta.body_bytes, Some(head))
            }
            Form::Relayed(relayed)
                if relayed.in_memory().is_some() && message.meta.body_bytes <= COPIED_BYTES =>
            {
                (message.encoded_bytes() as usize, 0, None)
            }
            _ => (0, message.encoded_bytes(), None),
        };
        let own = field_bytes(lease_id.len() as u64)
            + if *fence > 0 { encoding::uint64::encoded_len(FENCE, fence) as u64 } else { 0 }
            + if checkpoint.is_empty() { 0 } else { field_bytes(checkpoint.len() as u64) };
        Self { bytes: own + copied as u64 + apart, apart, head }
    }
}

/// The size of a field with a number under 16 and this much content.
fn field_bytes(content: u64) -> u64 {
    1 + encoded_len_varint(content) as u64 + content
}

fn start_field(number: u32, content: u64, buffer: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, buffer);
    encode_varint(content, buffer);
}

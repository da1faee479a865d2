//! A request's body, which gives tonic one message at a time, each checked and charged for.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::Frame;
use tokio::time::{Instant, Sleep, sleep};
use tonic::{Status, body::Body};

use super::{
    Call, Unframed,
    budget::Priority,
    framing::{Framing, PREFIX_BYTES},
    methods::{Kind, Methods},
};

/// The longest that an unfinished request may be silent, or lag behind the slowest rate.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_BYTES_A_SECOND: f64 = 16384.0;
/// What a stream's own requests take up to this is part of its fixed cost, and is never refused.
const STREAM_BYTES: usize = 16 << 10;

pub(super) struct CheckedBody {
    inner: Body,
    methods: Arc<Methods>,
    framing: Framing,
    /// `None` for a gRPC request, and once any other has been read.
    unframed: Option<Unframed>,
    accepts_gzip: bool,
    account: Account,
    /// Runs while a request is unfinished.
    deadline: Option<Pin<Box<Sleep>>>,
    /// Whether the reader is away, so that HTTP/2 may be buffering for it.
    is_paused: bool,
}

struct Account {
    call: Arc<Call>,
    call_bytes: usize,
    /// What earlier messages still take.
    kept_bytes: usize,
}

impl Account {
    /// Sets the charge to what lasts, and `bytes` more.
    fn hold(&self, bytes: usize) -> Result<(), Status> {
        let free = if self.call.method.kind == Kind::Consume { STREAM_BYTES } else { 0 };
        let total = self.call_bytes + (self.kept_bytes + bytes).saturating_sub(free);
        Ok(self.call.charge.lock().resize(total)?)
    }

    fn admit(&mut self, size: usize, decoded_bytes: usize) -> Result<(), Status> {
        // Each byte is held twice: here and by tonic, and later by tonic and the AMQP library.
        if !self.call.method.has_many_requests() {
            self.kept_bytes += 2 * size + decoded_bytes;
            return self.hold(0);
        }
        // tonic's buffer grows by doubling, and keeps its size for as long as the stream lasts.
        self.kept_bytes = self.kept_bytes.max(2 * size);
        self.hold(size + decoded_bytes)?;
        if self.call.method.kind == Kind::Consume && self.call_bytes > 0 {
            // From its first request on, a stream's fixed cost is counted with its session.
            self.call_bytes = 0;
            self.call.charge.lock().priority = Priority::Settle;
        }
        Ok(())
    }
}

impl CheckedBody {
    pub fn new(
        inner: Body,
        methods: Arc<Methods>,
        call: Arc<Call>,
        unframed: Option<Unframed>,
        accepts_gzip: bool,
    ) -> Self {
        Self {
            inner,
            methods,
            framing: Framing::new(call.method.max_request_bytes),
            unframed,
            accepts_gzip,
            account: Account { call_bytes: call.call_bytes, kept_bytes: 0, call },
            deadline: None,
            is_paused: false,
        }
    }

    fn poll_message(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, Status>> {
        // The message before this one has been dealt with.
        let unframed_bytes = self.unframed.as_ref().map_or(0, Unframed::held_bytes);
        self.account.hold(self.framing.held_bytes() + unframed_bytes)?;
        loop {
            if let Some(message) = self.framing.next(|bytes| self.account.hold(bytes))? {
                return Poll::Ready(self.check(message).map(Some));
            }
            let Poll::Ready(frame) = http_body::Body::poll_frame(Pin::new(&mut self.inner), cx)
            else {
                self.set_paused(false);
                return self.poll_deadline(cx).map(Err);
            };
            match frame.transpose()? {
                Some(frame) => self.receive(frame.into_data().unwrap_or_default())?,
                None if self.unframed.is_some() => return Poll::Ready(self.finish_unframed()),
                None if self.framing.held_bytes() == 0 => return Poll::Ready(Ok(None)),
                None => {
                    return Poll::Ready(Err(Status::internal("Unexpected EOF decoding stream.")));
                }
            }
        }
    }

    fn receive(&mut self, chunk: Bytes) -> Result<(), Status> {
        if let Some(deadline) = &mut self.deadline {
            let earned = Duration::from_secs_f64(chunk.len() as f64 / MIN_BYTES_A_SECOND);
            let later = (deadline.deadline() + earned).min(Instant::now() + UPLOAD_TIMEOUT);
            deadline.as_mut().reset(later);
        }
        let Some(unframed) = &mut self.unframed else {
            self.framing.chunk = chunk;
            return Ok(());
        };
        let to_come = http_body::Body::size_hint(&self.inner).lower();
        let sizes = (to_come, self.account.call.method.max_request_bytes);
        unframed.add(&chunk, sizes, |bytes| self.account.hold(bytes))
    }

    fn finish_unframed(&mut self) -> Result<Option<Bytes>, Status> {
        self.inner = Body::empty();
        let message = self
            .unframed
            .take()
            .map(|it| it.finish(&self.framing, |bytes| self.account.hold(bytes)));
        message.map(|message| self.check(message?)).transpose()
    }

    fn check(&mut self, mut message: Bytes) -> Result<Bytes, Status> {
        if message[0] == 1 && self.accepts_gzip {
            message =
                self.framing.gunzip(&message[PREFIX_BYTES..], |bytes| self.account.hold(bytes))?;
        }
        let method = self.account.call.method;
        // tonic refuses any other flag without decoding.
        let decoded_bytes = match method.shape.filter(|_| message[0] == 0) {
            Some(shape) => self.methods.shapes.cost(shape, &message[PREFIX_BYTES..])?,
            None => 0,
        };
        self.account.admit(message.len(), decoded_bytes)?;
        if method.has_many_requests() {
            self.deadline = None;
            self.set_paused(true);
        }
        Ok(message)
    }

    fn poll_deadline(&mut self, cx: &mut Context) -> Poll<Status> {
        // An empty chunk would still keep HTTP/2's read buffer alive.
        self.framing.chunk = Bytes::new();
        if self.account.call.method.has_many_requests() && self.framing.held_bytes() == 0 {
            return Poll::Pending;
        }
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(UPLOAD_TIMEOUT)));
        ready!(deadline.as_mut().poll(cx));
        Poll::Ready(Status::deadline_exceeded(format!(
            "the request is unfinished, and for {UPLOAD_TIMEOUT:?} little or none of it has come"
        )))
    }

    fn set_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.account.call.connection.count_paused(is_paused);
        }
    }
}

impl http_body::Body for CheckedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.poll_message(cx).map(|message| Some(message.transpose()?.map(Frame::data)))
    }
}

impl Drop for CheckedBody {
    fn drop(&mut self) {
        self.set_paused(false);
    }
}

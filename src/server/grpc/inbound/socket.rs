//! A gRPC connection's socket, which charges for what HTTP/2 holds on its behalf.

use std::{
    io::{self, Cursor, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Buf;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};
use tonic::transport::server::Connected;

use super::budget::RequestCharge;
use crate::server::listener::{Io, Slot};

/// How an HTTP/2 connection starts.
pub(super) const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The most that a client may send on one connection before the gateway has read any of it.
pub(in crate::server::grpc) const WINDOW_BYTES: u32 = 1 << 20;
/// HTTP/2's tables keep room for the most calls that the connection has had at once.
const CALL_SLOT_BYTES: usize = 1 << 10;
/// After reading this much, the connection lets its calls take it before it reads more.
const BURST_BYTES: usize = 64 << 10;
const ROOM_RETRY: Duration = Duration::from_millis(20);
const ROOM_TIMEOUT: Duration = Duration::from_secs(10);

/// What a connection's calls share with its socket.
pub(in crate::server::grpc) struct Connection {
    own_bytes: usize,
    calls: Mutex<(usize, RequestCharge)>,
    /// Streams whose readers are away. HTTP/2 buffers what arrives for them.
    paused_streams: AtomicUsize,
}

impl Connection {
    /// The call's own, larger charge has just been granted, so this one is not refused.
    pub(super) fn begin_call(&self) {
        let (calls, charge) = &mut *self.calls.lock();
        // The connection's own charge covers its first few calls.
        charge.force_at_least(self.own_bytes + calls.saturating_sub(8) * CALL_SLOT_BYTES);
        *calls += 1;
    }

    pub(super) fn end_call(&self) {
        self.calls.lock().0 -= 1;
    }

    pub(super) fn count_paused(&self, is_paused: bool) {
        match is_paused {
            true => self.paused_streams.fetch_add(1, Relaxed),
            false => self.paused_streams.fetch_sub(1, Relaxed),
        };
    }
}

pub(in crate::server::grpc) struct Socket {
    io: Box<dyn Io>,
    /// Read already, and not yet given to HTTP.
    start: Cursor<Vec<u8>>,
    connection: Arc<Connection>,
    burst_bytes: usize,
    /// What has been read since the connection last had no paused stream.
    backlog_bytes: usize,
    backlog: RequestCharge,
    /// While the backlog has no room: since when, and the next try.
    waiting: Option<(Instant, Pin<Box<Sleep>>)>,
    slot: Slot,
}

impl Socket {
    pub(super) fn new(
        io: Box<dyn Io>,
        start: Vec<u8>,
        slot: Slot,
        own: RequestCharge,
        backlog: RequestCharge,
    ) -> Self {
        let connection = Arc::new(Connection {
            own_bytes: own.bytes(),
            calls: Mutex::new((0, own)),
            paused_streams: AtomicUsize::new(0),
        });
        let (start, burst_bytes, backlog_bytes) = (Cursor::new(start), 0, 0);
        Self { io, start, connection, burst_bytes, backlog_bytes, backlog, waiting: None, slot }
    }

    pub fn is_http2(&self) -> bool {
        self.start.get_ref() == PREFACE
    }

    /// Leaves the socket unread while there is no room for its backlog, and in the end fails.
    fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        loop {
            if self.connection.paused_streams.load(Relaxed) == 0 {
                self.backlog_bytes = 0;
            } else if let Some((_, retry)) = &mut self.waiting {
                ready!(retry.as_mut().poll(cx));
            }
            // Small frames take more than their length.
            let Err(why) = self.backlog.resize(2 * self.backlog_bytes.min(WINDOW_BYTES as usize))
            else {
                self.waiting = None;
                return Poll::Ready(Ok(()));
            };
            let since = self.waiting.take().map_or_else(Instant::now, |(since, _)| since);
            if since.elapsed() > ROOM_TIMEOUT {
                self.slot.warn(format_args!("a client sends requests and reads no answers: {why}"));
                return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
            }
            self.waiting = Some((since, Box::pin(sleep(ROOM_RETRY))));
        }
    }
}

impl Connected for Socket {
    type ConnectInfo = Arc<Connection>;

    fn connect_info(&self) -> Arc<Connection> {
        self.connection.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.start.has_remaining() {
            return Pin::new(&mut self.start).poll_read(cx, buffer);
        }
        let burst_bytes = std::mem::take(&mut self.burst_bytes);
        if burst_bytes >= BURST_BYTES {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.poll_room(cx))?;
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        let read = buffer.filled().len() - before;
        self.burst_bytes = burst_bytes + read;
        self.backlog_bytes += read;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

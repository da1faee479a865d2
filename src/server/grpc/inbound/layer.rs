//! Wraps each call's request and answer, so that its charge lasts as long as its memory does.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::future::{Either, Ready, ok};
use http_body_util::{BodyExt, Full};
use tokio::runtime::Handle;
use tonic::{
    Status,
    body::Body,
    codegen::http::{HeaderValue, Request, Response},
};
use tower::{Layer, Service};

use super::{Call, Inbound, Unframed, body::CheckedBody, budget::Priority, methods::Kind};

const ENCODING: &str = "grpc-encoding";
const ACCEPT_ENCODING: &str = "grpc-accept-encoding";

/// In the extensions of the answer to an [`Unframed`] request. Whoever takes it counts the answer.
#[derive(Clone)]
pub(in crate::server::grpc) struct AnswerCharge(Arc<Call>);

#[derive(Clone)]
pub(in crate::server::grpc) struct Checked<S> {
    inbound: Inbound,
    inner: S,
}

impl<S> Layer<S> for Inbound {
    type Service = Checked<S>;

    fn layer(&self, inner: S) -> Checked<S> {
        Checked { inbound: self.clone(), inner }
    }
}

impl<S> Service<Request<Body>> for Checked<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<Running<S::Future>, Ready<Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let call = match self.inbound.begin(&mut request) {
            Ok(call) => call,
            Err(why) => return Either::Right(ok(Status::from(why).into_http())),
        };
        let encoding = request.headers().get(ENCODING).filter(|name| *name != "identity");
        let (compresses, is_gzip) =
            (encoding.is_some(), encoding.is_some_and(|name| name == "gzip"));
        if is_gzip {
            // tonic is given the messages decompressed. It refuses any other encoding.
            request.headers_mut().remove(ENCODING);
        }
        let methods = self.inbound.methods.clone();
        let unframed = request.extensions_mut().remove::<Unframed>();
        let is_unframed = unframed.is_some();
        let request = request.map(|body| {
            Body::new(CheckedBody::new(body, methods, call.clone(), unframed, is_gzip))
        });
        let answer = Some(Box::pin(self.inner.call(request)));
        Either::Left(Running { answer, call, compresses, is_unframed })
    }
}

pub(in crate::server::grpc) struct Running<F: Future + Send + 'static> {
    /// `None` once it has finished.
    answer: Option<Pin<Box<F>>>,
    call: Arc<Call>,
    compresses: bool,
    is_unframed: bool,
}

impl<F, E> Future for Running<F>
where
    F: Future<Output = Result<Response<Body>, E>> + Send + 'static,
{
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<F::Output> {
        let answer = ready!(self.answer.as_mut().expect("polled after its end").as_mut().poll(cx));
        self.answer = None;
        let mut response = answer?;
        if self.compresses {
            let accepted = HeaderValue::from_static("gzip,identity");
            response.headers_mut().insert(ACCEPT_ENCODING, accepted);
        }
        Poll::Ready(Ok(match self.call.method.kind {
            _ if self.is_unframed => {
                response.extensions_mut().insert(AnswerCharge(self.call.clone()));
                response
            }
            Kind::Consume => response,
            _ => response.map(|body| charged(body, self.call.clone())),
        }))
    }
}

/// A large `Publish` that is cancelled still runs to its end. The AMQP library keeps its copy of
/// the messages until it has sent them, so the charge must last until then.
impl<F: Future + Send + 'static> Drop for Running<F> {
    fn drop(&mut self) {
        if let Some(answer) = self.answer.take()
            && self.call.charge.lock().is_large()
            && let Ok(runtime) = Handle::try_current()
        {
            let call = self.call.clone();
            runtime.spawn(async move {
                drop(answer.await);
                drop(call);
            });
        }
    }
}

/// A part of an answer. HTTP/2 drops it once it is written, which can be long after the body's end.
struct Unwritten {
    bytes: Bytes,
    _call: Arc<Call>,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn charged(body: Body, call: Arc<Call>) -> Body {
    Body::new(body.map_frame(move |frame| {
        frame.map_data(|bytes| {
            if call.method.kind == Kind::Unary {
                call.charge.lock().shrink(call.call_bytes + bytes.len());
            }
            Bytes::from_owner(Unwritten { bytes, _call: call.clone() })
        })
    }))
}

impl AnswerCharge {
    /// The leases of a refused answer are given back. Any other call has taken effect, so its
    /// answer is counted whether there is room or not.
    pub fn hold(&self, bytes: usize) -> Result<(), Status> {
        let (mut charge, bytes) = (self.0.charge.lock(), self.0.call_bytes + bytes);
        match self.0.method.priority {
            Priority::Receive => charge.resize(bytes)?,
            _ => charge.force_at_least(bytes),
        }
        Ok(())
    }

    pub fn into_body(self, answer: Vec<u8>) -> Body {
        self.0.charge.lock().shrink(self.0.call_bytes + answer.capacity());
        let unwritten = Unwritten { bytes: answer.into(), _call: self.0 };
        Body::new(Full::new(Bytes::from_owner(unwritten)))
    }
}

//! Errors as the Connect protocol has them: an HTTP status, and JSON with a code and a message.

use axum::{
    Json,
    http::{
        HeaderValue, Response, StatusCode, Version,
        header::{ALLOW, CONNECTION},
    },
    response::IntoResponse,
};
use serde_json::json;
use tonic::{Code, Status, body::Body};

use crate::json::word;

pub(in crate::server::grpc) struct Refusal {
    http: StatusCode,
    status: Status,
}

impl Refusal {
    pub fn new(http: StatusCode, status: Status) -> Self {
        Self { http, status }
    }

    pub fn response(self, version: Version) -> Response<Body> {
        let code = word::<Code>(self.status.code().into());
        let body = Json(json!({ "code": code, "message": self.status.message() }));
        let mut response = (self.http, body).into_response().map(Body::new);
        let header = match self.http {
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "POST")),
            // A new connection may reach a replica that is not stopping.
            StatusCode::SERVICE_UNAVAILABLE if version < Version::HTTP_2 => {
                Some((CONNECTION, "close"))
            }
            _ => None,
        };
        let header = header.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(header);
        response
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let http = match status.code() {
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
                StatusCode::BAD_REQUEST
            }
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { http, status }
    }
}

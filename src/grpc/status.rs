//! The one place where refusals become gRPC statuses.

use tonic::Status;

use crate::lease::Refusal;

/// Clients cap a response's trailers, so a text that quotes long names is cut.
const MAX_TEXT_BYTES: usize = 2000;

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let mut text = refusal.to_string();
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        match refusal {
            Refusal::Invalid(_) => Self::invalid_argument(text),
            Refusal::NotFound(_) => Self::not_found(text),
            Refusal::Denied(_) => Self::permission_denied(text),
            Refusal::Unsuitable(_) => Self::failed_precondition(text),
            Refusal::Exhausted(_) => Self::resource_exhausted(text),
            Refusal::Unavailable(_) => Self::unavailable(text),
        }
    }
}

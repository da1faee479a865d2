//! Checks the publications of an ack.

use std::collections::HashMap;

use prost::Message;

use super::{access::Caller, schedule, validate::invalid};
use crate::{
    broker::{Broker, Outgoing},
    error::Error,
    gateway::Queue,
    lease::{
        KeyDigest, LeaseId,
        stored::{FollowUp, FollowUps, Lease},
    },
    proto::{AckRequest, Publication},
};

const MAX_FOLLOW_UPS: usize = 100;
const MAX_FOLLOW_UP_BYTES: usize = 1 << 20;

/// Takes the publications out of the request. `None` if it has none, or its lease ID is invalid.
pub(super) fn take(
    request: &mut AckRequest,
    queue: &Queue,
    caller: &Caller,
    broker: &Broker,
) -> Result<Option<FollowUps>, Error> {
    let publications = std::mem::take(&mut request.publications);
    let (count, bytes) =
        (publications.len(), publications.iter().map(Message::encoded_len).sum::<usize>());
    let lease_id = match &request.lease_ids[..] {
        _ if count == 0 => return Ok(None),
        [lease_id] if !request.multiple => lease_id,
        _ => return invalid("publications take exactly one of lease_ids, and no multiple"),
    };
    if count > MAX_FOLLOW_UPS || bytes > MAX_FOLLOW_UP_BYTES {
        return invalid(format!(
            "publications has {count} entries and {bytes} bytes, and an ack may have \
             {MAX_FOLLOW_UPS} and {MAX_FOLLOW_UP_BYTES} (1 MiB)"
        ));
    }
    let Some(lease) = LeaseId::decode(lease_id, &queue.scope) else { return Ok(None) };
    let mut on_route = HashMap::new();
    let messages = publications.into_iter().enumerate().map(|(index, mut publication)| {
        let Publication { exchange, routing_key, message, .. } = &mut publication;
        if let Some(message) = message.as_mut().filter(|it| it.message_id.is_empty()) {
            let route = format!("{exchange}\0{routing_key}");
            let number =
                *on_route.entry(route.clone()).and_modify(|count| *count += 1).or_insert(0);
            message.message_id = match lease.fingerprint {
                Some(fingerprint) => derived_id(queue, &fingerprint.key, &route, number),
                None => uuid::Uuid::new_v4().to_string(),
            };
        }
        let field = format!("publications[{index}]");
        let due = schedule::due(&field, &publication)?;
        let checked =
            Outgoing::from_api(publication.clone()).map_err(|error| error.within(field))?;
        caller.may_publish(&checked)?;
        broker.check_header_size(index, &checked)?;
        let timer = due.map(|due| schedule::timer(due, &checked, false));
        Ok(FollowUp { publication: Some(publication), timer })
    });
    let messages = messages.collect::<Result<_, Error>>()?;
    Ok(Some(FollowUps { lease: Some(Lease::new(&queue.name, lease)), messages }))
}

/// The same in every run of the message. Each route is numbered by itself, so that a follow-up which
/// only some runs have does not change the IDs of the others.
fn derived_id(queue: &Queue, key: &KeyDigest, route: &str, number: u32) -> String {
    let input = [b"follow-up", &key[..], &number.to_be_bytes(), route.as_bytes()].concat();
    uuid::Builder::from_custom_bytes(queue.scope.digest(&input)).into_uuid().to_string()
}

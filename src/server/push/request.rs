//! The headers of a pushed request, and its signature as Standard Webhooks defines it.

use std::{io, pin::pin};

use axum::http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::TryStreamExt;
use hmac::{Hmac, Mac};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::Sha256;

use crate::{
    broker::held::{HeldBody, Outline},
    clock,
    config::Push,
    metadata,
};

/// HTTP trims the spaces around a value, and some decoders read `+` as a space.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ').add(b'+');
/// A dot separates the parts of what is signed.
const ESCAPED_IN_ID: &AsciiSet = &ESCAPED.add(b'.');
/// Common servers take 8 KiB of headers in all.
const MESSAGE_HEADER_BYTES: usize = 4 << 10;

pub(super) async fn headers(push: &Push, outline: &Outline) -> io::Result<HeaderMap> {
    let Outline { delivery, message, body } = outline;
    let mut headers = HeaderMap::with_capacity(24);
    let mut set = |name: &str, value: String| {
        if !value.is_empty() {
            let name = HeaderName::try_from(name).expect("the names are constants");
            headers.insert(name, value.try_into().expect("the value is printable ASCII"));
        }
    };
    let encoded_bytes = |text: &str| utf8_percent_encode(text, ESCAPED).map(str::len).sum();
    for (name, value) in
        metadata::of(&push.queue, delivery, message, (MESSAGE_HEADER_BYTES, encoded_bytes))
    {
        set(&format!("ackgate-{name}"), utf8_percent_encode(&value, ESCAPED).to_string());
    }
    metadata::trace_context(message).into_iter().for_each(|(name, value)| set(name, value.into()));

    let id = match [&delivery.dedup_key, &message.message_id].into_iter().find(|it| !it.is_empty())
    {
        Some(id) => utf8_percent_encode(id, ESCAPED_IN_ID).to_string(),
        None => uuid::Uuid::new_v4().to_string(),
    };
    let timestamp = clock::since_1970().as_secs().to_string();
    set("webhook-signature", sign(&push.secrets, &format!("{id}.{timestamp}."), body).await?);
    set("webhook-id", id);
    set("webhook-timestamp", timestamp);

    let own_type = HeaderValue::try_from(message.content_type.trim()).ok();
    let own_type = own_type.filter(|value| value.to_str().is_ok_and(|text| !text.is_empty()));
    headers.insert(
        CONTENT_TYPE,
        own_type.unwrap_or(HeaderValue::from_static("application/octet-stream")),
    );
    headers.insert(CONTENT_LENGTH, body.size().into());
    Ok(headers)
}

/// Empty with no secrets.
async fn sign(secrets: &[Vec<u8>], prefix: &str, body: &HeldBody) -> io::Result<String> {
    let start = |secret: &Vec<u8>| {
        Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes any key").chain_update(prefix)
    };
    let (mut macs, mut chunks): (Vec<_>, _) =
        (secrets.iter().map(start).collect(), pin!(body.clone().chunks()));
    while !macs.is_empty()
        && let Some(chunk) = chunks.try_next().await?
    {
        macs.iter_mut().for_each(|mac| mac.update(&chunk));
    }
    let signatures =
        macs.into_iter().map(|mac| format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())));
    Ok(signatures.collect::<Vec<_>>().join(" "))
}

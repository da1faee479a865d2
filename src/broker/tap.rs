//! Takes a channel's deliveries off the wire before lapin sees them, a batch for each read. lapin
//! would pass on each by itself, at a third of the gateway's CPU time.

use std::{io, sync::Arc};

use amq_protocol::{
    frame::{AMQPFrame, parse_frame},
    protocol::{AMQPClass, basic::AMQPMethod},
};
use lapin::{BasicProperties, message::Delivery, types::ShortString};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

use super::filter::{BODY, Frame, HEADER, METHOD};

/// The class and method of `basic.deliver`.
const DELIVER: [u8; 4] = [0, 60, 0, 60];

/// A message as the broker sent it.
pub struct Arrival {
    pub tag: u64,
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub redelivered: bool,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl From<Delivery> for Arrival {
    fn from(delivery: Delivery) -> Self {
        let Delivery { delivery_tag, exchange, routing_key, redelivered, properties, data, .. } =
            delivery;
        Self { tag: delivery_tag, exchange, routing_key, redelivered, properties, body: data }
    }
}

/// One connection's tapped channels.
#[derive(Clone, Default)]
pub(super) struct Taps(Arc<Mutex<FxHashMap<u16, mpsc::UnboundedSender<Vec<Arrival>>>>>);

/// Has each delivery before lapin has any frame that followed it. The prefetch bounds it.
pub(super) struct Tap {
    pub batches: mpsc::UnboundedReceiver<Vec<Arrival>>,
    taps: Taps,
    channel: u16,
}

impl Taps {
    pub fn open(&self, channel: u16) -> Tap {
        let (sender, batches) = mpsc::unbounded_channel();
        self.0.lock().insert(channel, sender);
        Tap { batches, taps: self.clone(), channel }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.taps.0.lock().remove(&self.channel);
    }
}

/// The socket's side of the taps.
pub(super) struct Diverter {
    taps: Taps,
    /// By channel: a message that has more frames to come, and the size of its body.
    unfinished: FxHashMap<u16, (Box<Arrival>, usize)>,
}

impl Diverter {
    pub fn new(taps: Taps) -> Self {
        Self { taps, unfinished: FxHashMap::default() }
    }

    /// Takes whole frames, and moves those that are no tapped delivery to `others`.
    pub fn divert(&mut self, mut frames: &[u8], others: &mut Vec<u8>) -> io::Result<()> {
        let taps = self.taps.clone();
        let senders = taps.0.lock();
        let mut batches = FxHashMap::<u16, Vec<Arrival>>::default();
        while let Some(frame) = Frame::take(&mut frames)? {
            if !self.absorb(&frame, senders.contains_key(&frame.channel))? {
                others.extend_from_slice(frame.whole);
            } else if frame.kind != METHOD {
                let finished = self.take_finished(frame.channel);
                batches.entry(frame.channel).or_default().extend(finished);
            }
        }
        for (channel, batch) in batches.into_iter().filter(|(_, batch)| !batch.is_empty()) {
            // With no tap, the channel is closing, and the broker takes the messages back.
            senders.get(&channel).map(|sender| sender.send(batch));
        }
        Ok(())
    }

    /// Says whether the frame is part of a tapped delivery.
    fn absorb(&mut self, frame: &Frame, is_tapped: bool) -> io::Result<bool> {
        match (frame.kind, self.unfinished.get_mut(&frame.channel)) {
            (METHOD, _) if is_tapped && frame.payload.starts_with(&DELIVER) => {
                let Ok((_, AMQPFrame::Method(_, AMQPClass::Basic(AMQPMethod::Deliver(method))))) =
                    parse_frame(frame.whole)
                else {
                    return Err(io::Error::other("the server sent a malformed delivery"));
                };
                let arrival = Arrival {
                    tag: method.delivery_tag,
                    exchange: method.exchange,
                    routing_key: method.routing_key,
                    redelivered: method.redelivered,
                    properties: BasicProperties::default(),
                    body: Vec::new(),
                };
                self.unfinished.insert(frame.channel, (Box::new(arrival), 0));
            }
            (HEADER, Some((arrival, size))) => {
                let Ok((_, AMQPFrame::Header(_, header))) = parse_frame(frame.whole) else {
                    return Err(io::Error::other("the server sent malformed properties"));
                };
                (arrival.properties, *size) = (header.properties, header.body_size as usize);
                arrival.body.try_reserve_exact(*size)?;
            }
            (BODY, Some((arrival, _))) => arrival.body.extend_from_slice(frame.payload),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn take_finished(&mut self, channel: u16) -> Option<Arrival> {
        self.unfinished.get(&channel).filter(|(arrival, size)| arrival.body.len() >= *size)?;
        self.unfinished.remove(&channel).map(|(arrival, _)| *arrival)
    }
}

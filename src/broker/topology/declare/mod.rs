//! Declaring a client's own queue.

mod differences;

use std::collections::HashSet;

use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};

pub(in crate::broker) use self::differences::Mismatch;
use self::differences::not_compared;
use crate::{
    broker::{
        Broker, CALL_TIMEOUT,
        connection::pool::{BorrowedChannel, Mode},
        errors,
        message::{
            headers::{self, text_value},
            values::{self, FieldError},
        },
    },
    error::Error,
    lease::Policy,
    proto::{self, DeclareQueueRequest, DeclareQueueResponse},
};

const MAX_BINDINGS: usize = 1000;
/// A frame's framing and a method's other fields, three names included.
const METHOD_BYTES: u64 = 1024;
pub const QUEUE_TYPE: &str = "x-queue-type";
pub const DELIVERY_LIMIT: &str = "x-delivery-limit";
/// Not -1, which RabbitMQ 3.13 takes for 0.
pub const ENDLESS_DELIVERY_LIMIT: i64 = i32::MAX as i64;
/// That of RabbitMQ 4.
const DEFAULT_DELIVERY_LIMIT: u32 = 20;
const YEAR_MILLIS: i64 = 365 * 24 * 3600 * 1000;

/// A checked `DeclareQueue` request.
pub struct Declaration {
    queue: String,
    arguments: FieldTable,
    /// The caller named no type, and `arguments` has the default.
    type_is_implied: bool,
    /// The other arguments that the caller did not ask for.
    added: Vec<&'static str>,
    pub bindings: Vec<Binding>,
}

pub struct Binding {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub kind: String,
    kind_is_implied: bool,
    arguments: FieldTable,
    /// The exchange must be of `kind`, even if it exists.
    pub kind_matters: bool,
}

impl Binding {
    fn from_api(binding: proto::Binding) -> Result<Self, FieldError> {
        let kind_is_implied = binding.exchange_type.is_empty();
        let kind = if kind_is_implied { "topic".to_owned() } else { binding.exchange_type };
        if !["topic", "direct", "fanout", "headers"].contains(&kind.as_str())
            && !kind.starts_with("x-")
        {
            let problem = "must be topic, direct, fanout, headers or a plugin's x- type";
            return Err(FieldError::new("exchange_type", problem));
        }
        if binding.exchange.is_empty() || binding.exchange.contains(['\r', '\n']) {
            return Err(FieldError::new("exchange", "must be named, with no line break"));
        }
        Ok(Self {
            exchange: values::short_string("exchange", binding.exchange)?,
            routing_key: values::short_string("routing_key", binding.routing_key)?,
            kind: values::short_string("exchange_type", kind)?.into(),
            arguments: values::table_from_api("arguments", binding.arguments)?,
            kind_is_implied,
            kind_matters: false,
        })
    }
}

impl Declaration {
    /// The queue's name has been checked already.
    pub fn from_api(request: DeclareQueueRequest) -> Result<Self, FieldError> {
        let mut arguments = values::table_from_api("arguments", request.arguments)?;
        let type_is_implied = !arguments.contains_key(QUEUE_TYPE);
        if type_is_implied {
            arguments.insert(QUEUE_TYPE.into(), text_value("quorum"));
        }
        if !matches!(headers::text(arguments.inner(), QUEUE_TYPE), Some("quorum" | "classic")) {
            let problem = "must be \"quorum\" or \"classic\"; a stream cannot be leased from";
            return Err(FieldError::new(format!("arguments[{QUEUE_TYPE:?}]"), problem));
        }
        let count = request.bindings.len();
        if count > MAX_BINDINGS {
            let problem = format!("has {count} entries, over the limit of {MAX_BINDINGS}");
            return Err(FieldError::new("bindings", problem));
        }
        let bindings = request.bindings.into_iter().enumerate().map(|(index, binding)| {
            Binding::from_api(binding).map_err(|error| error.within(format!("bindings[{index}]")))
        });
        let bindings = bindings.collect::<Result<_, _>>()?;
        Ok(Self { queue: request.queue, arguments, type_is_implied, added: Vec::new(), bindings })
    }

    /// An ordered queue's messages wait unacked in its reader, and return at each change of reader.
    pub fn lift_broker_limits(&mut self) {
        let is_quorum = headers::text(self.arguments.inner(), QUEUE_TYPE) == Some("quorum");
        let limit = is_quorum.then_some((DELIVERY_LIMIT, ENDLESS_DELIVERY_LIMIT));
        for (name, value) in limit.into_iter().chain([("x-consumer-timeout", YEAR_MILLIS)]) {
            if !self.arguments.contains_key(name) {
                self.arguments.insert(name.into(), AMQPValue::LongLongInt(value));
                self.added.push(name);
            }
        }
    }

    /// Where the broker would send this queue's dead letters: an exchange, and a key unless each
    /// keeps its own.
    pub fn dead_letter_route(&self) -> Result<Option<(&str, Option<&str>)>, FieldError> {
        let text = |name| match self.arguments.contains_key(name) {
            true => headers::text(self.arguments.inner(), name)
                .map(Some)
                .ok_or_else(|| FieldError::new(format!("arguments[{name:?}]"), "must be a string")),
            false => Ok(None),
        };
        let key = text("x-dead-letter-routing-key")?;
        Ok(text("x-dead-letter-exchange")?.map(|exchange| (exchange, key)))
    }
}

impl Broker {
    pub async fn declare(&self, declaration: Declaration) -> Result<DeclareQueueResponse, Error> {
        let missing = match self.find(&declaration.queue).await {
            Err(Error::NotFound(_)) => true,
            found => found.map(|()| false)?,
        };
        let mut declarer = Declarer { broker: self, declaration: &declaration, borrowed: None };
        errors::within(CALL_TIMEOUT * 3, declarer.run(missing)).await
    }

    /// For a queue that exists: the setting, its argument, or else the default. `u32::MAX` is no
    /// limit. AMQP does not show a policy's.
    pub async fn delivery_limit(
        &self,
        queue: &str,
        is_classic: bool,
        policy: &Policy,
    ) -> Result<u32, Error> {
        if let Some(known) = if is_classic { Some(u32::MAX) } else { policy.delivery_limit } {
            return Ok(known);
        }
        let request = DeclareQueueRequest { queue: queue.to_owned(), ..Default::default() };
        let declaration = Declaration::from_api(request).expect("it has no field to be wrong");
        let mut declarer = Declarer { broker: self, declaration: &declaration, borrowed: None };
        let (_, found) = errors::within(CALL_TIMEOUT, declarer.compare_queue()).await?;
        Ok(match headers::number(&found, DELIVERY_LIMIT) {
            Some(limit @ 0..ENDLESS_DELIVERY_LIMIT) => limit as u32,
            Some(_) => u32::MAX,
            None => DEFAULT_DELIVERY_LIMIT,
        })
    }
}

/// A mistake in the request can make the broker close the connection, so it has one of its own.
struct Declarer<'a> {
    broker: &'a Broker,
    declaration: &'a Declaration,
    borrowed: Option<BorrowedChannel<'a>>,
}

impl<'a> Declarer<'a> {
    async fn run(&mut self, missing: bool) -> Result<DeclareQueueResponse, Error> {
        let Declaration { queue, arguments, bindings, .. } = self.declaration;
        let frame_max = self.borrowed().await?.connection.frame_max() as u64;
        for table in bindings.iter().map(|binding| &binding.arguments).chain([arguments]) {
            let bytes = amq_protocol::frame::serialized_len(
                lapin::types::generation::gen_field_table(table),
            );
            if bytes.map_or(true, |bytes| bytes + METHOD_BYTES > frame_max) {
                return Err(Error::Invalid(format!(
                    "arguments do not fit the broker's frame_max of {frame_max} bytes"
                )));
            }
        }
        let (mut differences, mut seen) = (Vec::new(), HashSet::new());
        for binding in bindings {
            let check = (binding.wants_its_kind(), binding.kind_matters);
            if seen.insert((binding.exchange.as_str(), &binding.kind, check)) {
                differences.extend(self.declare_exchange(binding).await?);
            }
        }
        let created = missing && self.create_queue().await?;
        if !created {
            differences.extend(self.compare_queue().await?.0);
        }
        for Binding { exchange, routing_key, arguments, .. } in bindings {
            let channel = self.channel().await?;
            let bound = channel.queue_bind(
                queue.as_str().into(),
                exchange.clone(),
                routing_key.clone(),
                Default::default(),
                arguments.clone(),
            );
            bound.await.map_err(|error| self.to_error(&error))?;
        }
        Ok(DeclareQueueResponse { created, differences })
    }

    /// False if someone else has declared it meanwhile, with other arguments.
    async fn create_queue(&mut self) -> Result<bool, Error> {
        let Declaration { queue, arguments, .. } = self.declaration;
        let channel = self.channel().await?;
        match channel.queue_declare(queue.as_str().into(), durable(), arguments.clone()).await {
            Ok(_) => Ok(true),
            Err(error) if Mismatch::of(&error).is_some() => Ok(false),
            Err(error) => Err(self.to_error(&error)),
        }
    }

    /// Creates the exchange if it is missing. Otherwise, says how it differs.
    async fn declare_exchange(&mut self, binding: &Binding) -> Result<Option<String>, Error> {
        let Binding { exchange, kind, kind_matters, .. } = binding;
        let declare = async |channel: Channel, passive| {
            let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
            let kind = ExchangeKind::Custom(kind.clone());
            channel.exchange_declare(exchange.clone(), kind, options, FieldTable::default()).await
        };
        // Where the user may not look, binding to it will show whether it exists.
        let exists = !kind_matters
            && (declare(self.channel().await?, true).await.err())
                .is_none_or(|error| errors::code(&error) == Some(errors::ACCESS_REFUSED));
        if exists && !binding.wants_its_kind() {
            return Ok(None);
        }
        let Err(error) = declare(self.channel().await?, false).await else { return Ok(None) };
        let subject = format!("exchange '{exchange}'");
        match Mismatch::of(&error) {
            // The type is compared first, so it is as asked.
            Some(mismatch) if mismatch.name != "type" => Ok(None),
            Some(_) if *kind_matters => Err(Error::Denied(format!(
                "binding to '{exchange}' needs the right to all its keys: {}",
                errors::cause(&error)
            ))),
            Some(mismatch) => Ok(Some(mismatch.describe(&subject, Some(kind)))),
            None if exists && errors::code(&error).is_some() => {
                Ok((!binding.kind_is_implied).then(|| not_compared(&subject, &error)))
            }
            None => Err(self.to_error(&error)),
        }
    }

    /// The broker closes the channel at each error, so this opens another where needed.
    async fn borrowed(&mut self) -> Result<&BorrowedChannel<'a>, Error> {
        let mut kept = self.borrowed.take();
        if let Some(borrowed) =
            kept.as_mut().filter(|borrowed| !borrowed.channel.status().connected())
            && borrowed.reopen().await.is_err()
        {
            kept = None;
        }
        let borrowed = match kept {
            Some(borrowed) => borrowed,
            None => self.broker.management.dedicated_channel(Mode::Plain).await?,
        };
        Ok(self.borrowed.insert(borrowed))
    }

    async fn channel(&mut self) -> Result<Channel, Error> {
        Ok(self.borrowed().await?.channel.clone())
    }

    fn to_error(&self, error: &lapin::Error) -> Error {
        let general = errors::to_error(error, &self.declaration.queue, self.broker.vhost());
        match (general, errors::reply(error)) {
            (
                Error::Unavailable(_),
                Some((errors::PRECONDITION_FAILED | errors::COMMAND_INVALID, text)),
            ) => Error::Invalid(text.to_owned()),
            (_, Some((errors::NOT_FOUND, text))) if text.contains("- no exchange '") => {
                Error::NotFound(text.to_owned())
            }
            (general, _) => general,
        }
    }
}

impl Binding {
    /// A wildcard works only on a topic exchange, so it asks for one as a named type would.
    fn wants_its_kind(&self) -> bool {
        !self.kind_is_implied
            || self.routing_key.as_str().split('.').any(|word| word == "*" || word == "#")
    }
}

pub fn durable() -> QueueDeclareOptions {
    QueueDeclareOptions { durable: true, ..Default::default() }
}

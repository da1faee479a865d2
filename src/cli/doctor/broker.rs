//! The checks of RabbitMQ.

use std::io;

use lapin::uri::SASLMechanism;

use super::{Finding, Findings, fault, warning};
use crate::{
    broker::{Broker, ConnectFailure, names},
    config::Config,
    error::Error,
    gateway::check_name,
    lease::{DeadLetterMode, DedupKey, OrderKey, Policy},
};

const RAISE_QUOTA: &str = "raise that quota, or close other clients; a gateway needs room for 5 \
                           connections and 6 channels, and a channel for each further stream";

struct Checks<'a> {
    broker: &'a Broker,
    config: &'a Config,
    findings: &'a mut Findings,
}

pub(super) async fn check_broker(
    config: &Config,
    queues: &[String],
    findings: &mut Findings,
) -> io::Result<()> {
    let broker = Broker::start(config, Default::default()).await;
    let health = broker.health().borrow().clone();
    if let Err(why) = health {
        let remedy = connection_remedy(config, broker.connect_failure());
        return findings.add("broker", fault(why, remedy));
    }
    findings.add("broker", Finding::Ok(format!("connected to vhost '{}'", config.vhost())))?;
    Checks { broker: &broker, config, findings }.run(queues).await?;
    broker.close().await;
    Ok(())
}

fn connection_remedy(config: &Config, failure: ConnectFailure) -> String {
    use ConnectFailure::*;
    let has_certificate = config.extras().amqp_identity.is_some();
    let by_certificate = config.amqp_urls[0].query.auth_mechanism == Some(SASLMechanism::External);
    let set_a_certificate = "use amqps://, and set amqp_cert_file and amqp_key_file to a client certificate and its key";
    let remedy = match failure {
        OverQuota => RAISE_QUOTA,
        ClientCertificateRefused if !has_certificate => set_a_certificate,
        MechanismNotOffered | LoginRefused if by_certificate && !has_certificate => {
            set_a_certificate
        }
        MechanismNotOffered => {
            "add ?auth_mechanism=NAME to amqp_url for one of those, or enable yours at the broker"
        }
        LoginRefused if by_certificate => {
            "give the broker a user with the name in the certificate of amqp_cert_file"
        }
        LoginRefused if has_certificate => {
            "correct the user and password in amqp_url, or add ?auth_mechanism=external to log in by \
             the certificate"
        }
        LoginRefused => "correct the user and password in amqp_url",
        ClientCertificateRefused => {
            "set amqp_cert_file to a valid certificate from an authority that the broker trusts"
        }
        VhostRefused => {
            return format!("make sure that the vhost exists, then {}", grant(config, "access"));
        }
        BadClientKey if has_certificate => {
            "set amqp_cert_file and amqp_key_file to a certificate and its own unencrypted key, as PEM"
        }
        UntrustedCertificate => {
            "set amqp_ca_file to the authority that signed the broker's certificate"
        }
        BadClientKey | Unreachable => {
            "start RabbitMQ, or correct the scheme, host and port in amqp_url"
        }
    };
    remedy.to_owned()
}

fn grant(config: &Config, what: &str) -> String {
    let (url, vhost) = (&config.amqp_urls[0], config.vhost());
    let user = match url.query.auth_mechanism {
        Some(SASLMechanism::External) => "USER",
        _ => &url.authority.userinfo.username,
    };
    format!("use 'rabbitmqctl set_permissions -p {vhost} {user}' to grant {what}")
}

impl Checks<'_> {
    async fn run(&mut self, queues: &[String]) -> io::Result<()> {
        let quotas = self.broker.check_quotas().await;
        let has_room = quotas.is_ok();
        self.require("quotas", quotas, "there is room for streams, retries and Publish", "")?;
        if !has_room {
            return Ok(());
        }
        let copying = self.broker.check_publishing("").await;
        let good = "it may publish retries and dead letters";
        self.require("permissions", copying, good, "write on amq.default")?;
        let timers = names::timer_queue(&self.config.namespace);
        self.advise(
            "permissions",
            self.broker.check_timers(&timers).await,
            "no message can be scheduled, no lease is detached, and clients' delays are rounded up",
            &format!("configure and read on {timers} and {timers}.*"),
        )?;
        let mut declarable = Vec::new();
        for queue in queues {
            let policy = self.config.policies.of(queue);
            if let Err(why) = check_name(queue) {
                self.findings.add(&format!("queue {queue}"), fault(why, "correct the name"))?;
            } else if self.check_queue(queue, &policy).await? {
                declarable.push((queue.as_str(), policy));
            }
        }
        if declarable.is_empty() {
            return Ok(());
        }
        let declarable: Vec<_> = declarable.iter().map(|(queue, it)| (*queue, &**it)).collect();
        let finding = match self.broker.check_queue_quota(&declarable).await {
            Ok(()) => Finding::Ok("there is room for the retry and dead-letter queues".to_owned()),
            Err(Error::Exhausted(why)) => {
                fault(why, "raise the limit on queues, or set fewer retry_delays")
            }
            Err(why) => warning(
                format!("the limit on queues could not be tried: {why}"),
                grant(self.config, "configure on each QUEUE.retry.*"),
            ),
        };
        self.findings.add("quotas", finding)
    }

    /// Says whether its retry and dead-letter queues may be declared.
    async fn check_queue(&mut self, queue: &str, policy: &Policy) -> io::Result<bool> {
        let (broker, check) = (self.broker, format!("queue {queue}"));
        let consuming = broker.check_consuming(queue).await;
        if consuming == Ok(1) {
            let why = "a channel may have only one consumer, so resizing a stream can delete an \
                       auto-delete queue, or pass a single-active-consumer queue to its standby";
            self.findings
                .add(&check, warning(why, "raise the broker's consumer_max_per_channel"))?;
        }
        self.require(
            &check,
            consuming.map(drop),
            "it can be consumed",
            &format!("read on {queue}"),
        )?;

        let declaring = broker.check_declaring(queue, policy).await;
        let may_declare = declaring.is_ok();
        let right = format!(
            "configure on {queue}.retry.* and {queue}.dlq, read on {queue}.retry.*, and write on \
             amq.default"
        );
        self.require(
            &check,
            declaring,
            "its retry and dead-letter queues can be declared",
            &right,
        )?;

        if policy.is_ordered() {
            self.check_order(&check, queue, policy).await?;
        } else {
            let counting = broker.count(queue).await.map(drop);
            let cost = "GetQueue, status and the metrics cannot count it";
            self.advise(&check, counting, cost, &format!("configure on {queue}"))?;
        }
        match &policy.dead_letter {
            DeadLetterMode::Exchange(name) => {
                let good = format!("dead letters can be published to '{name}'");
                let publishing = broker.check_publishing(name).await;
                self.require(&check, publishing, &good, &format!("write on {name}"))?;
            }
            DeadLetterMode::Broker => self.advise(
                &check,
                broker.check_rejecting(queue).await,
                &format!("messages that were retried will end in {queue}.dlq"),
                &format!("write on {queue}, and all three permissions on {queue}.retry.reject"),
            )?,
            DeadLetterMode::Queue => self.advise(
                &check,
                broker.check_dlq_commands(queue).await,
                "the dlq commands will not work",
                &format!("read on {queue}.dlq, and configure on {queue}.retry.lock"),
            )?,
        }
        Ok(may_declare)
    }

    async fn check_order(&mut self, check: &str, queue: &str, policy: &Policy) -> io::Result<()> {
        let reading = self.broker.check_reader(queue, policy).await;
        if let Ok(limit) = reading
            && limit < u32::MAX
        {
            let why = format!(
                "each change of reader counts against its delivery limit of {limit}, and messages \
                 that wait are dead-lettered before they reach that"
            );
            let remedy = "lift the limit by the policy in docs/order.md, and set delivery_limit";
            self.findings.add(check, warning(why, remedy))?;
        }
        let same_key = match (&policy.order_key, &policy.dedup_key) {
            (OrderKey::Header(one), DedupKey::Header(other)) => one == other,
            (OrderKey::Json(one), DedupKey::Json(other)) => one == other,
            _ => false,
        };
        if same_key {
            let why = "order_key and dedup_key are the same, so only one message of each key runs";
            self.findings.add(check, warning(why, "let dedup_key name a message's own ID"))?;
        }
        let right = format!("configure on {queue} and {queue}.retry.reader");
        self.require(check, reading.map(drop), "a reader may lock and count it", &right)
    }

    /// For what serving needs.
    fn require(
        &mut self,
        check: &str,
        checked: Result<(), Error>,
        good: &str,
        right: &str,
    ) -> io::Result<()> {
        let finding = match checked {
            Ok(()) => Finding::Ok(good.to_owned()),
            Err(Error::Denied(why)) => fault(why, grant(self.config, right)),
            Err(Error::Exhausted(why)) => fault(why, RAISE_QUOTA),
            Err(Error::NotFound(why)) => fault(why, "declare it, or correct the vhost in amqp_url"),
            Err(Error::Unavailable(why)) => fault(
                why,
                "look for a node that is down, or an alarm, with 'rabbitmq-diagnostics status'",
            ),
            Err(why) => fault(why, "use a quorum or classic queue that is not exclusive"),
        };
        self.findings.add(check, finding)
    }

    /// For a permission that serving can do without.
    fn advise(
        &mut self,
        check: &str,
        checked: Result<(), Error>,
        cost: &str,
        right: &str,
    ) -> io::Result<()> {
        let Err(Error::Denied(why)) = checked else { return Ok(()) };
        self.findings.add(check, warning(format!("{cost}: {why}"), grant(self.config, right)))
    }
}

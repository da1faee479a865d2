//! `ackgate doctor`: tries what a gateway with these settings would do, and changes nothing.

use std::io;

use anyhow::ensure;
use clap::Args;
use serde_json::json;

use super::{
    output::{line, object},
    serve::Settings,
    target::{Target, explain},
};
use crate::{
    broker::Broker,
    config::Config,
    gateway::check_name,
    lease::{Refusal, Scope},
    proto::{GetStatusRequest, Unanswered},
    store::Store,
};

#[derive(Args)]
pub(super) struct Doctor {
    /// Also check that these queues can be consumed, retried and dead-lettered
    #[arg(value_name = "QUEUE")]
    queues: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    target: Target,
}

enum Finding {
    Ok(String),
    /// What is wrong, and how to mend it.
    Warning(String, String),
    Fault(String, String),
}

struct Findings {
    json: bool,
    faults: usize,
}

impl Doctor {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut findings = Findings { json: self.target.json, faults: 0 };
        match self.settings.load() {
            Err(why) => {
                findings.add("config", fault(why, "correct that setting, and run this again"))?
            }
            Ok(config) => {
                findings.add("config", check_config(&config))?;
                check_broker(&config, &self.queues, &mut findings).await?;
                check_store(&config, &mut findings).await?;
            }
        }
        if self.target.gateway.is_some() {
            findings.add("gateway", check_gateway(&self.target).await)?;
        }
        ensure!(findings.faults == 0, "{} of the checks failed", findings.faults);
        Ok(())
    }
}

impl Findings {
    fn add(&mut self, check: &str, finding: Finding) -> io::Result<()> {
        self.faults += usize::from(matches!(finding, Finding::Fault(..)));
        let (result, detail, remedy) = match finding {
            Finding::Ok(detail) => ("ok", detail, None),
            Finding::Warning(detail, remedy) => ("warning", detail, Some(remedy)),
            Finding::Fault(detail, remedy) => ("fault", detail, Some(remedy)),
        };
        if self.json {
            return object(
                &json!({ "check": check, "result": result, "detail": detail, "remedy": remedy }),
            );
        }
        line(format!("{result:<8} {check}: {detail}"))?;
        remedy.map_or(Ok(()), |remedy| line(format!("{:<8} To mend it, {remedy}.", "")))
    }
}

fn fault(why: impl ToString, remedy: impl ToString) -> Finding {
    Finding::Fault(why.to_string(), remedy.to_string())
}

fn warning(why: impl ToString, remedy: impl ToString) -> Finding {
    Finding::Warning(why.to_string(), remedy.to_string())
}

fn check_config(config: &Config) -> Finding {
    let is_exposed = !config.listen.ip().to_canonical().is_loopback();
    if let Some(name) = config.unknown_variables.first() {
        warning(format!("{name} is no setting, and is ignored"), "check its spelling")
    } else if is_exposed && config.clients.is_empty() {
        warning(
            "anyone who reaches the gateway can use it",
            "add [[clients]] with 'ackgate token NAME'",
        )
    } else if is_exposed && config.tls.is_none() {
        warning(
            "tokens cross the network unencrypted",
            "set [tls], unless a proxy or a mesh encrypts",
        )
    } else {
        Finding::Ok("the settings are valid".to_owned())
    }
}

async fn check_broker(
    config: &Config,
    queues: &[String],
    findings: &mut Findings,
) -> io::Result<()> {
    let (broker, vhost) = (Broker::start(config, Default::default()).await, config.vhost());
    let user = &config.amqp_urls[0].authority.userinfo.username;
    let grant =
        |what: &str| format!("use 'rabbitmqctl set_permissions -p {vhost} {user}' to grant {what}");
    let health = broker.health().borrow().clone();
    if let Err(why) = health {
        let remedy = match &why {
            why if why.contains("ACCESS_REFUSED") => {
                "correct the user and password in amqp_url".to_owned()
            }
            why if why.contains("NOT_ALLOWED") => {
                format!("make sure that the vhost exists, then {}", grant("access"))
            }
            why if why.contains("certificate") => {
                "set amqp_ca_file to the authority that signed the broker's certificate".to_owned()
            }
            _ => "start RabbitMQ, or correct the scheme, host and port in amqp_url".to_owned(),
        };
        return findings.add("broker", fault(why, remedy));
    }
    findings.add("broker", Finding::Ok(format!("connected to vhost '{vhost}'")))?;
    let judge = |checked: Result<(), Refusal>, good: &str, right: &str| match checked {
        Ok(()) => Finding::Ok(good.to_owned()),
        Err(Refusal::Denied(why)) => fault(why, grant(right)),
        Err(Refusal::NotFound(why)) => fault(why, "declare it, or correct the vhost in amqp_url"),
        Err(Refusal::Unavailable(why)) => fault(
            why,
            "look for a node that is down, or an alarm, with 'rabbitmq-diagnostics status'",
        ),
        Err(why) => fault(why, "use a quorum or classic queue that is not exclusive"),
    };
    let copying = broker.check_copying().await;
    findings.add(
        "permissions",
        judge(copying, "it may publish retries and dead letters", "write on amq.default"),
    )?;
    for queue in queues {
        let check = format!("queue {queue}");
        if let Err(why) = check_name(queue) {
            findings.add(&check, fault(why, "correct the name"))?;
            continue;
        }
        findings.add(
            &check,
            judge(
                broker.check_consuming(queue).await,
                "it can be consumed",
                &format!("read on {queue}"),
            ),
        )?;
        let declaring = broker.check_declaring(queue, &config.policies.of(queue)).await;
        let right = format!(
            "configure and read on {queue}.retry.* and {queue}.dlq, and write on amq.default"
        );
        findings.add(
            &check,
            judge(declaring, "its retry and dead-letter queues can be declared", &right),
        )?;
    }
    broker.close().await;
    Ok(())
}

async fn check_store(config: &Config, findings: &mut Findings) -> io::Result<()> {
    if config.redis_url.is_none() {
        let why = "records are in-process: they serve one replica, and are forgotten at restart";
        return findings.add("store", warning(why, "set redis_url"));
    }
    let (store, _inbox) = Store::open(config, rand::random()).await;
    let health = store.health().borrow().clone();
    let scope = Scope::new(config.vhost(), "");
    if let Err(why) = health.and(store.look(&scope, &Default::default(), false).await) {
        let has = |word| why.to_lowercase().contains(word);
        let remedy = match () {
            () if has("noperm") || has("permission") => {
                "let its user run scripts, and use the namespace's keys and channels"
            }
            () if has("auth") || has("password") => "correct the user and password in redis_url",
            () if has("oom") || has("maxmemory") => {
                "raise Redis's maxmemory, or shorten dedup_window"
            }
            () if has("read only") => "point redis_url at the master",
            () if has("certificate") => {
                "set redis_ca_file to the authority that signed its certificate"
            }
            () => "start Redis, or correct the scheme, host and port in redis_url",
        };
        return findings.add("store", fault(why, remedy));
    }
    findings.add("store", Finding::Ok("Redis takes writes and runs scripts".to_owned()))?;
    let weaknesses = store.weak_settings().await.unwrap_or_else(|why| {
        vec![(why, "allow INFO, so that its eviction and persistence can be checked")]
    });
    weaknesses.into_iter().try_for_each(|(why, remedy)| findings.add("store", warning(why, remedy)))
}

async fn check_gateway(target: &Target) -> Finding {
    let asked = async {
        Ok(target.admin().await?.get_status(GetStatusRequest::default()).await?.into_inner())
    };
    let status = match asked.await {
        Ok(status) => status,
        Err(error) => {
            return fault(
                explain(&error),
                "start it, or correct --gateway, --token and the TLS options",
            );
        }
    };
    let mut faults =
        status.replicas.iter().flat_map(|one| [(one, &one.broker_fault), (one, &one.store_fault)]);
    if let Some((replica, why)) = faults.find(|(_, why)| !why.is_empty()) {
        fault(
            format!("{}: {why}", replica.name),
            "run this command on that host, with its settings",
        )
    } else if let Some(Unanswered { replica, reason }) = status.unanswered.first() {
        warning(format!("{replica} did not answer: {reason}"), "read that replica's log")
    } else {
        Finding::Ok(format!("every replica is well ({})", status.replicas.len()))
    }
}

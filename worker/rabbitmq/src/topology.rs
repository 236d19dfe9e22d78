//! The exchange, queues and bindings that a manifest asks for.

use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ExchangeKind};
use tailrace_change::{Fault, Reason};
use tailrace_crds::{Exchange, ExchangeType, RabbitMqDestination};

use crate::broker::{Broker, close, soft_error};

/// Never reached. With no limit at all, which is -1, a queue puts a message that is given back behind the others.
const DELIVERY_LIMIT: i64 = 1_000_000_000_000_000;

enum Object<'a> {
    Exchange(&'a Exchange),
    /// One that keeps each message until a consumer is done with it.
    Queue(String),
    /// One that passes what consumers fail on to the second queue.
    DeadLettering(String, String),
    /// One with the broker's defaults, under which it drops messages.
    PlainQueue(String),
}

impl Object<'_> {
    fn arguments(&self) -> FieldTable {
        let text = |text: &str| AMQPValue::LongString(text.into());
        let (quorum, refuse) = (("x-queue-type", text("quorum")), ("x-overflow", text("reject-publish")));
        let listed = match self {
            Self::Exchange(_) => Vec::new(),
            Self::Queue(_) => {
                vec![quorum, refuse, ("x-delivery-limit", AMQPValue::LongLongInt(DELIVERY_LIMIT))]
            }
            Self::DeadLettering(_, dead) => vec![
                quorum,
                refuse,
                ("x-dead-letter-exchange", text("")),
                ("x-dead-letter-routing-key", text(dead)),
                ("x-dead-letter-strategy", text("at-least-once")),
            ],
            Self::PlainQueue(_) => vec![quorum],
        };
        let mut arguments = FieldTable::default();
        for (name, value) in listed {
            arguments.insert(name.into(), value);
        }
        arguments
    }

    /// With `passive`, it only asks whether the object exists.
    async fn declare(&self, channel: &Channel, passive: bool) -> lapin::Result<()> {
        match self {
            Self::Exchange(Exchange { name, kind }) => {
                let kind = match kind {
                    ExchangeType::Topic => ExchangeKind::Topic,
                    ExchangeType::Direct => ExchangeKind::Direct,
                    ExchangeType::Fanout => ExchangeKind::Fanout,
                };
                let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
                channel.exchange_declare(name.as_str().into(), kind, options, self.arguments()).await
            }
            Self::Queue(name) | Self::DeadLettering(name, _) | Self::PlainQueue(name) => {
                let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
                channel.queue_declare(name.as_str().into(), options, self.arguments()).await.map(drop)
            }
        }
    }
}

fn objects(spec: &RabbitMqDestination) -> Vec<Object<'_>> {
    let mut objects = vec![Object::Exchange(&spec.exchange)];
    for queue in &spec.queues {
        let name = queue.name.clone();
        if queue.dead_letter {
            let dead = format!("{name}.dead");
            objects.extend([Object::Queue(dead.clone()), Object::DeadLettering(name, dead)]);
        } else {
            objects.push(Object::Queue(name));
        }
    }
    objects
}

/// A queue's arguments cannot be changed, so a plain one that exists is used as it is, with a warning.
async fn ensure(
    broker: &Broker,
    connection: &Connection,
    channel: &mut Channel,
    object: &Object<'_>,
) -> Result<Option<Fault>, Fault> {
    let Err(error) = broker.in_time(object.declare(channel, false)).await? else { return Ok(None) };
    let (Object::Queue(name), Some(AMQPSoftError::PRECONDITIONFAILED)) = (object, soft_error(&error)) else {
        return Err(broker.fault(&error));
    };
    *channel = broker.ask(connection.create_channel()).await?;
    broker.ask(Object::PlainQueue(name.clone()).declare(channel, false)).await?;
    Ok(Some(drops_messages(broker.vhost(), name)))
}

/// AMQP does not show policies, so this cannot tell whether its fix has been applied.
fn drops_messages(vhost: &str, queue: &str) -> Fault {
    let (vhost, pattern) = (vhost.replace('\'', r"'\''"), queue.replace('.', "[.]"));
    Fault::stall(
        Reason::TopologyConflict,
        format!(
            "the queue {queue} has the broker's defaults: unless a policy says otherwise, it drops a message that \
             consumers fail on 20 times, and its oldest when it is full"
        ),
        format!(
            "run once, or if the queue has a policy add these keys to that: rabbitmqctl set_policy --vhost '{vhost}' \
             --apply-to quorum_queues keep-{queue} '^{pattern}$' \
             '{{\"delivery-limit\": {DELIVERY_LIMIT}, \"overflow\": \"reject-publish\"}}'"
        ),
    )
}

/// Gives warnings about the queues that were there already.
pub async fn declare(broker: &Broker, connection: &Connection) -> Result<Vec<Fault>, Fault> {
    let (spec, mut warnings) = (&broker.spec, Vec::new());
    if !spec.declare {
        return Ok(warnings);
    }
    let mut channel = broker.ask(connection.create_channel()).await?;
    for object in objects(spec) {
        warnings.extend(ensure(broker, connection, &mut channel, &object).await?);
    }
    for queue in &spec.queues {
        for key in &queue.bindings {
            let [queue, exchange, key] =
                [&queue.name, &spec.exchange.name, key].map(|name| name.as_str().into());
            broker
                .ask(channel.queue_bind(
                    queue,
                    exchange,
                    key,
                    QueueBindOptions::default(),
                    FieldTable::default(),
                ))
                .await?;
        }
    }
    Ok(warnings)
}

/// What is wrong with the objects that exist. It creates none.
pub async fn check(broker: &Broker) -> Result<Vec<Fault>, Fault> {
    let connection = broker.connect().await?;
    let mut faults = Vec::new();
    for object in objects(&broker.spec) {
        faults.extend(check_object(broker, &connection, &object).await.err());
    }
    close(connection).await;
    Ok(faults)
}

async fn check_object(broker: &Broker, connection: &Connection, object: &Object<'_>) -> Result<(), Fault> {
    // A refusal closes its channel.
    let mut channel = broker.ask(connection.create_channel()).await?;
    match broker.in_time(object.declare(&channel, true)).await? {
        // Declaring what exists changes nothing, and shows whether it differs.
        Ok(()) if broker.spec.declare => ensure(broker, connection, &mut channel, object).await.map(drop),
        Ok(()) => Ok(()),
        Err(error) => match (soft_error(&error), broker.spec.declare) {
            (Some(AMQPSoftError::NOTFOUND), true) | (Some(AMQPSoftError::ACCESSREFUSED), false) => Ok(()),
            _ => Err(broker.fault(&error)),
        },
    }
}

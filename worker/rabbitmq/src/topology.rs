//! The exchange, queues and bindings that a manifest asks for.

use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ExchangeKind};
use tailrace_change::Fault;
use tailrace_crds::{Exchange, ExchangeType, RabbitMqDestination};

use crate::broker::{Broker, close, soft_error};

enum Object<'a> {
    Exchange(&'a Exchange),
    Queue(String, FieldTable),
}

impl Object<'_> {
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
                channel.exchange_declare(name.as_str().into(), kind, options, FieldTable::default()).await
            }
            Self::Queue(name, arguments) => {
                let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
                channel.queue_declare(name.as_str().into(), options, arguments.clone()).await.map(drop)
            }
        }
    }
}

fn objects(spec: &RabbitMqDestination) -> Vec<Object<'_>> {
    let quorum = |more: &[(&str, &str)]| {
        let mut arguments = FieldTable::default();
        for &(name, value) in [("x-queue-type", "quorum")].iter().chain(more) {
            arguments.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        arguments
    };
    let mut objects = vec![Object::Exchange(&spec.exchange)];
    for queue in &spec.queues {
        let dead = format!("{}.dead", queue.name);
        // At-least-once dead-lettering needs this overflow rule.
        let dead_lettering = [
            ("x-dead-letter-exchange", ""),
            ("x-dead-letter-routing-key", dead.as_str()),
            ("x-dead-letter-strategy", "at-least-once"),
            ("x-overflow", "reject-publish"),
        ];
        let arguments = quorum(if queue.dead_letter { &dead_lettering } else { &[] });
        objects.extend(queue.dead_letter.then(|| Object::Queue(dead, quorum(&[]))));
        objects.push(Object::Queue(queue.name.clone(), arguments));
    }
    objects
}

pub async fn declare(broker: &Broker, channel: &Channel) -> Result<(), Fault> {
    let spec = &broker.spec;
    if !spec.declare {
        return Ok(());
    }
    for object in objects(spec) {
        broker.ask(object.declare(channel, false)).await?;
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
    Ok(())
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
    let channel = broker.ask(connection.create_channel()).await?;
    match broker.in_time(object.declare(&channel, true)).await? {
        // Declaring what exists changes nothing, and shows whether it differs.
        Ok(()) if broker.spec.declare => broker.ask(object.declare(&channel, false)).await,
        Ok(()) => Ok(()),
        Err(error) => match (soft_error(&error), broker.spec.declare) {
            (Some(AMQPSoftError::NOTFOUND), true) | (Some(AMQPSoftError::ACCESSREFUSED), false) => Ok(()),
            _ => Err(broker.fault(&error)),
        },
    }
}

//! Reaching the broker, and putting its refusals into words.

use std::fmt;
use std::time::Duration;

use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Connection, ConnectionProperties, ErrorKind};
use tailrace_change::{Fault, Reason, internal};
use tailrace_crds::{CdcPipeline, RabbitMqDestination, Secrets};

const ANSWER_TIME: Duration = Duration::from_secs(30);
const CLOSING_TIME: Duration = Duration::from_secs(5);
const NORMAL_CLOSE: u16 = 200;

pub struct Broker {
    pub spec: RabbitMqDestination,
    /// The pipeline's id, cut to the 255 bytes that `app_id` may have.
    pub pipeline: String,
    uri: AMQPUri,
    trusted: Option<String>,
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RabbitMQ at {}:{}", self.uri.authority.host, self.uri.authority.port)
    }
}

impl Broker {
    pub fn new(pipeline: &CdcPipeline, secrets: &Secrets) -> Result<Self, Fault> {
        let spec = pipeline
            .spec
            .destination
            .rabbitmq
            .clone()
            .ok_or_else(|| internal("the destination is not RabbitMQ"))?;
        let text = match &spec.uri_secret_ref {
            Some(secret) => secrets.get(secret)?,
            None => spec.uri.as_deref().unwrap_or_default(),
        };
        let invalid = |message, fix| Fault::stall(Reason::InvalidSpec, message, fix);
        // The parser's own message may quote the password.
        let mut uri: AMQPUri = text.trim().parse().map_err(|_| {
            invalid(
                "the URI of spec.destination.rabbitmq cannot be read",
                "write it as amqp://user@host:5672/vhost or amqps://…, with special characters percent-encoded",
            )
        })?;
        if uri.vhost.len() > 255 {
            return Err(invalid("the broker's virtual host is longer than 255 bytes", "correct the URI"));
        }
        if let Some(secret) = &spec.password_secret_ref {
            uri.authority.userinfo.password = secrets.get(secret)?.trim_end_matches(['\r', '\n']).to_owned();
        }
        let trusted =
            spec.ca_secret_ref.as_ref().map(|secret| secrets.get(secret)).transpose()?.map(String::from);
        if trusted.is_some() && uri.scheme != AMQPScheme::AMQPS {
            return Err(invalid(
                "spec.destination.rabbitmq.caSecretRef is set, and the URI asks for no TLS",
                "use amqps://",
            ));
        }
        Ok(Self { spec, pipeline: pipeline.id().chars().take(255).collect(), uri, trusted })
    }

    pub fn vhost(&self) -> &str {
        &self.uri.vhost
    }

    pub async fn connect(&self) -> Result<Connection, Fault> {
        let properties = ConnectionProperties::default()
            .with_connection_name(format!("tailrace {}", self.pipeline).into());
        let tls = OwnedTLSConfig { identity: None, cert_chain: self.trusted.clone() };
        let runtime = lapin::runtime::default_runtime().map_err(internal)?;
        let connected =
            self.in_time(Connection::connect_uri_with_config(self.uri.clone(), properties, tls, runtime));
        connected.await?.map_err(|error| match soft_error(&error) {
            Some(AMQPSoftError::ACCESSREFUSED) => Fault::stall(
                Reason::AuthenticationFailed,
                format!("{self} refused the login of {}", self.uri.authority.userinfo.username),
                "correct the user and password of spec.destination.rabbitmq",
            ),
            _ => self.fault(&error),
        })
    }

    pub async fn ask<T>(&self, request: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
        self.in_time(request).await?.map_err(|error| self.fault(&error))
    }

    pub async fn in_time<T>(&self, request: impl Future<Output = T>) -> Result<T, Fault> {
        let late = |_| self.unreachable(format!("no answer for {} s", ANSWER_TIME.as_secs()));
        tokio::time::timeout(ANSWER_TIME, request).await.map_err(late)
    }

    pub fn unreachable(&self, cause: impl fmt::Display) -> Fault {
        Fault::retry(
            Reason::DestinationUnreachable,
            format!("{self}: {cause}"),
            "check that the broker is up, that the network reaches it, and for amqps:// that its certificate is trusted",
        )
    }

    pub fn fault(&self, error: &lapin::Error) -> Fault {
        let ErrorKind::ProtocolError(refusal) = error.kind() else { return self.unreachable(error) };
        let said = format!("{self} said: {}", refusal.get_message());
        match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
            | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => Fault::stall(
                Reason::DestinationUnwritable,
                said,
                "check the virtual host, and give the user its permissions; with spec.destination.rabbitmq.declare: false \
                 it needs only write on the exchange",
            ),
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) if !self.spec.declare => Fault::stall(
                Reason::DestinationUnwritable,
                said,
                "create the exchange, or set spec.destination.rabbitmq.declare: true",
            ),
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) if said.contains("message size") => {
                Fault::stall(
                    Reason::MessageTooLarge,
                    said,
                    "raise the broker's max_message_size, or add the large column to the table's excludeColumns",
                )
            }
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED | AMQPSoftError::RESOURCELOCKED) => {
                Fault::stall(
                    Reason::TopologyConflict,
                    said,
                    "make spec.destination.rabbitmq agree with the broker, choose another name, \
                 or set declare: false to use what is there",
                )
            }
            _ => self.unreachable(refusal.get_message()),
        }
    }
}

pub fn soft_error(error: &lapin::Error) -> Option<&AMQPSoftError> {
    let ErrorKind::ProtocolError(refusal) = error.kind() else { return None };
    if let AMQPErrorKind::Soft(soft) = refusal.kind() { Some(soft) } else { None }
}

/// A broker that answers has dealt with all that came before, so none of it overtakes what is sent next.
pub async fn close(connection: Connection) {
    drop(tokio::time::timeout(CLOSING_TIME, connection.close(NORMAL_CLOSE, "OK".into())).await);
}

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::source::uri_rules;
use crate::SecretRef;

/// AMQP's own rule for the names of exchanges and queues.
const NAME: &str = "^[-_.:a-zA-Z0-9]+$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.uri) != has(self.uriSecretRef)", "message": "set exactly one of uri and uriSecretRef"},
    {"rule": "self.declare || !has(self.queues) || size(self.queues) == 0", "message": "queues needs declare"},
]))]
pub struct RabbitMqDestination {
    /// `amqp://user@host:port/vhost` or `amqps://…`, with no password.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048), extend("x-kubernetes-validations" = uri_rules()))]
    pub uri: Option<String>,
    /// The URI in a Secret, where it may hold a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri_secret_ref: Option<SecretRef>,
    /// The user's password. It overrides one in the URI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretRef>,
    /// PEM certificates to trust for `amqps://`, besides the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretRef>,
    /// The exchange that every message is published to.
    pub exchange: Exchange,
    /// A template in which `{schema}`, `{table}`, `{op}` and `{row.COLUMN}` each become one word.
    #[schemars(length(min = 1, max = 1024))]
    pub routing_key: String,
    /// Quorum queues to declare and bind to the exchange.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub queues: Vec<Queue>,
    /// Whether the worker declares the exchange and queues. If not, its user needs only the right to write.
    pub declare: bool,
    /// How many messages may await their confirms. With 1, none can overtake one that the broker refuses. By default
    /// changes go one at a time, except under load to `queues` that have never been full.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2048))]
    pub max_in_flight: Option<u32>,
}

impl Default for RabbitMqDestination {
    fn default() -> Self {
        Self {
            uri: None,
            uri_secret_ref: None,
            password_secret_ref: None,
            ca_secret_ref: None,
            exchange: Exchange::default(),
            routing_key: "cdc.{schema}.{table}".into(),
            queues: Vec::new(),
            declare: true,
            max_in_flight: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Exchange {
    /// The exchange's name.
    #[schemars(length(max = 255), regex(pattern = NAME), extend("example" = "cdc.exchange"))]
    pub name: String,
    /// The type to declare it with.
    #[serde(rename = "type")]
    pub kind: ExchangeType,
}

impl Default for Exchange {
    fn default() -> Self {
        Self { name: "cdc.exchange".into(), kind: ExchangeType::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExchangeType {
    #[default]
    Topic,
    Direct,
    Fanout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    /// The queue's name.
    #[schemars(length(max = 250), regex(pattern = NAME), extend("example" = "orders"))]
    pub name: String,
    /// The keys that bind it to the exchange. One that is taken out of this list stays bound.
    #[serde(default = "everything")]
    pub bindings: Vec<String>,
    /// Also declares `NAME.dead`, which takes the messages that consumers reject.
    #[serde(default)]
    pub dead_letter: bool,
}

fn everything() -> Vec<String> {
    vec!["#".into()]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outbox {
    /// The column whose value is the body.
    #[schemars(length(min = 1))]
    pub payload: String,
    /// The messages' `content_type`.
    #[serde(default = "json")]
    #[schemars(length(max = 255), regex(pattern = "^[ -~]+$"), extend("example" = "application/json"))]
    pub content_type: String,
}

fn json() -> String {
    "application/json".into()
}

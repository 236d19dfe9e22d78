//! One message, ready to publish.

use std::sync::Arc;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use tailrace_change::TableName;

const PERSISTENT: u8 = 2;
/// All headers have to fit one frame, which is 128 KiB by default.
const LONGEST_KEY_HEADER: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Change,
    Copied,
    Truncate,
}

pub struct Message {
    pub table: Arc<TableName>,
    pub id: String,
    pub routing_key: String,
    pub body: Vec<u8>,
    pub content_type: Arc<str>,
    /// Microseconds since 1970.
    pub time: i64,
    /// The row's key as a JSON object, or empty.
    pub key: Vec<u8>,
    /// For the two halves of a key change, the header that has the other half's key.
    pub other_key: Option<(&'static str, Vec<u8>)>,
    /// The columns that the row image leaves out.
    pub unavailable: Vec<String>,
    /// A delete that lacks columns which it should have had from `remember`.
    pub unmapped: bool,
    pub kind: Kind,
}

impl Message {
    pub fn properties(&self, app_id: &str) -> BasicProperties {
        let mut headers = FieldTable::default();
        let other_key = self.other_key.iter().map(|(name, key)| (*name, key));
        for (name, key) in other_key.chain([("tailrace.key", &self.key)]) {
            if (1..=LONGEST_KEY_HEADER).contains(&key.len()) {
                headers.insert(name.into(), AMQPValue::LongString(key.clone().into()));
            }
        }
        if !self.unavailable.is_empty() {
            let names: Vec<_> =
                self.unavailable.iter().map(|name| AMQPValue::LongString(name.as_str().into())).collect();
            headers.insert("tailrace.unavailable".into(), AMQPValue::FieldArray(names.into()));
        }
        if self.unmapped {
            headers.insert("tailrace.unmapped".into(), AMQPValue::Boolean(true));
        }
        BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type((*self.content_type).into())
            .with_message_id(self.id.as_str().into())
            .with_app_id(app_id.into())
            .with_timestamp(self.time.max(0) as u64 / 1_000_000)
            .with_headers(headers)
    }

    /// For a person.
    pub fn describe(&self) -> String {
        let key: String = String::from_utf8_lossy(&self.key).chars().take(200).collect();
        let row = if key.is_empty() { key } else { format!(" with the key {key}") };
        format!("the message {} of {}{row}", self.id, self.table)
    }
}

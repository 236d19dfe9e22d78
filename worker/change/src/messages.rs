//! How a table's changes become messages, for a destination that sends each one at once.

use tailrace_crds::{Operation, RoutingKey};

/// Columns are indexes into [`crate::TableDef::columns`].
#[derive(Clone, Debug, PartialEq)]
pub struct MessageDef {
    pub routing_key: RoutingKey<usize>,
    /// The kinds of change to send. Others may arrive too, to keep what is remembered current.
    pub operations: Vec<Operation>,
    /// For each column, whether an old image that has only the replica identity has its value.
    pub in_identity: Vec<bool>,
    /// The columns to keep by key, for the old images that lack them.
    pub remember: Vec<usize>,
    /// For an outbox, the column that is the body, and its content type.
    pub payload: Option<(usize, String)>,
}

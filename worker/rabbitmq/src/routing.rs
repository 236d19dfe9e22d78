//! Fills in a routing key. Whatever a value holds, it stays one word.

use std::fmt::Write;

use sha2::{Digest, Sha256};
use tailrace_change::{Fault, TableName, internal};
use tailrace_crds::{RoutingKey, RoutingPart};

use crate::image::Image;

/// The fixed words. A row's own leading `_` is escaped, so no value spells one.
const NULL: &str = "_null";
const EMPTY: &str = "_empty";
const UNKNOWN: &str = "_unknown";
const ALL_ROWS: &str = "_all";

const HASH_BYTES: usize = 8;

pub struct Router {
    template: RoutingKey<usize>,
    word_bytes: usize,
    schema: String,
    table: String,
}

impl Router {
    pub fn new(template: RoutingKey<usize>, target: &TableName) -> Self {
        let word_bytes = template.word_bytes();
        let [schema, table] = [&target.schema, &target.name].map(|name| word(name, false, word_bytes));
        Self { template, word_bytes, schema, table }
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.template.columns().copied()
    }

    /// A TRUNCATE has no row.
    pub fn key(&self, op: char, row: Option<&Image>) -> Result<String, Fault> {
        let mut key = String::new();
        for part in &self.template.0 {
            match (part, row) {
                (RoutingPart::Text(text), _) => key += text,
                (RoutingPart::Schema, _) => key += &self.schema,
                (RoutingPart::Table, _) => key += &self.table,
                (RoutingPart::Op, _) => key.push(op),
                (RoutingPart::Column(_), None) => key += ALL_ROWS,
                (RoutingPart::Column(column), Some(row)) => key += &self.value_word(row.json(*column)?)?,
            }
        }
        Ok(key)
    }

    fn value_word(&self, json: Option<Vec<u8>>) -> Result<String, Fault> {
        let text = match json.as_deref() {
            None => return Ok(UNKNOWN.into()),
            Some(b"null") => return Ok(NULL.into()),
            Some(b"\"\"") => return Ok(EMPTY.into()),
            Some(string @ [b'"', ..]) => serde_json::from_slice(string).map_err(internal)?,
            Some(other) => String::from_utf8_lossy(other).into_owned(),
        };
        Ok(word(&text, true, self.word_bytes))
    }
}

/// Percent-encodes what a topic exchange would read. A word past `limit` is cut, and ends in a hash of the text.
fn word(text: &str, is_value: bool, limit: usize) -> String {
    let mut word = String::new();
    for (at, character) in text.char_indices() {
        let is_reserved =
            matches!(character, '.' | '*' | '#' | '%') || (is_value && at == 0 && character == '_');
        if is_reserved || character.is_ascii_control() {
            _ = write!(word, "%{:02X}", character as u8);
        } else {
            word.push(character);
        }
        if word.len() > limit {
            let hash = format!("~{}", hex::encode(&Sha256::digest(text)[..HASH_BYTES]));
            word.truncate(word.floor_char_boundary(limit - hash.len()));
            return word + &hash;
        }
    }
    word
}

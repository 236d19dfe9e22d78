//! A second opinion on a sample of rows, by a route that has no part in landing them.
//!
//! The server reduces each value to a word: a float to its bits, an instant to its microseconds, text to a hash. The
//! stored value has to give the same word. Our parser only serves to find the stored row.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use tailrace_capture::{Chunk, CopyConnection, Row, RowsBuilder};
use tailrace_change::{Fault, Scalar, TextKind, describe_key, hash_rows, internal};
use tailrace_crds::{OnUnrepresentable, quote_ident};

use super::backlog::Backlog;
use super::words::Speller;
use crate::plan::{Input, Plan};

const MOST_ROWS: usize = 1_000;
const MOST_VALUES: usize = 100_000;
const MOST_CHUNKS: usize = 10;
/// Of the columns that a row is found by.
const LONGEST_IDENTITY: usize = 16 << 10;

/// A column whose stored values are not all what the server makes of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miscast {
    pub column: String,
    pub values: u64,
    /// The row of the first.
    pub key: String,
}

#[derive(Default)]
pub struct Sample {
    /// The outputs that are source columns as they are.
    columns: Vec<(usize, Speller)>,
    /// The outputs that a row is found by.
    identity: Vec<usize>,
    /// The server's words for `columns`, by the hash of the row's identity.
    words: HashMap<u128, String>,
    may_be_nulled: bool,
    /// How many stored rows have been checked.
    pub rows: u64,
    pub miscast: Vec<Miscast>,
}

fn input(plan: &Plan, output: usize) -> &Input {
    &plan.inputs[plan.outputs[output].reads[0]]
}

fn field(plan: &Plan, output: usize) -> String {
    format!("t.{}", quote_ident(&input(plan, output).column.name))
}

impl Sample {
    /// Takes the first rows of several chunks.
    pub async fn draw(
        connection: &mut CopyConnection,
        chunks: &[Chunk],
        plan: &Plan,
        backlog: &Backlog,
        policy: OnUnrepresentable,
    ) -> Result<Self, Fault> {
        let outputs = Vec::from_iter((0..plan.outputs.len()).filter(|&at| plan.outputs[at].passthrough));
        let Some(first) = chunks.first().filter(|_| !outputs.is_empty()) else { return Ok(Self::default()) };
        let mut sample = Self {
            columns: spellers(connection, first, plan, &outputs).await?,
            identity: if backlog.supersedes { plan.table.key.clone() } else { outputs },
            may_be_nulled: policy == OnUnrepresentable::SetNull,
            ..Self::default()
        };
        let chunks = chunks.iter().step_by(chunks.len().div_ceil(MOST_CHUNKS));
        let rows = MOST_ROWS.min(MOST_VALUES / sample.columns.len()).div_ceil(chunks.len());
        for chunk in chunks {
            sample.take(plan, connection.query(&sample.sql(plan, chunk, rows)).await?)?;
        }
        // The stored row may be older than the server's.
        sample.words.retain(|key, _| !(backlog.supersedes && backlog.keys.contains_key(key)));
        Ok(sample)
    }

    fn sql(&self, plan: &Plan, chunk: &Chunk, rows: usize) -> String {
        let words = self.columns.iter().map(|(output, speller)| speller.sql(&field(plan, *output)));
        let identity = Vec::from_iter(self.identity.iter().map(|&output| field(plan, output)));
        format!(
            "SELECT array_to_string(ARRAY[{}], ' '), {} FROM ({} LIMIT {rows}) t
             WHERE octet_length(ROW({})::text) <= {LONGEST_IDENTITY}",
            Vec::from_iter(words).join(", "),
            identity.join(", "),
            chunk.select(),
            identity.join(", "),
        )
    }

    fn take(&mut self, plan: &Plan, rows: Vec<Row>) -> Result<(), Fault> {
        let inputs = self.identity.iter().map(|&output| input(plan, output));
        let mut identities = RowsBuilder::new(inputs.map(|input| (input.column.name.as_str(), input.value)));
        let mut words = Vec::new();
        for row in rows {
            let mut fields = row.into_iter();
            words.push(fields.next().flatten().unwrap_or_default());
            for column in 0..identities.width() {
                identities.push(column, fields.next().flatten().as_deref().map(str::as_bytes));
            }
            identities.end_row();
        }
        let (identities, errors) = identities.finish()?;
        let hashes = hash_rows(identities.columns(), words.len())?;
        self.words.extend(hashes.iter().copied().zip(words));
        // Such a row would be taken for one that has NULL there.
        for unfit in errors.unfit {
            self.words.remove(&hashes[unfit.row]);
        }
        Ok(())
    }

    /// `stored` has the plan's columns.
    pub fn check(&mut self, plan: &Plan, stored: &RecordBatch) -> Result<(), Fault> {
        if self.words.is_empty() {
            return Ok(());
        }
        let identity: Vec<ArrayRef> = self.identity.iter().map(|&at| stored.column(at).clone()).collect();
        let shown = if plan.table.key.is_empty() { &self.identity } else { &plan.table.key };
        for (row, hash) in hash_rows(&identity, stored.num_rows())?.into_iter().enumerate() {
            let Some(words) = self.words.remove(&hash) else { continue };
            self.rows += 1;
            for ((output, speller), word) in self.columns.iter().zip(words.split(' ')) {
                let value = stored.column(*output).slice(row, 1);
                if speller.word(&value) == word || (self.may_be_nulled && speller.has_null(&value)) {
                    continue;
                }
                let column = &plan.outputs[*output].name;
                match self.miscast.iter_mut().find(|known| known.column == *column) {
                    Some(known) => known.values += 1,
                    None => self.miscast.push(Miscast {
                        column: column.clone(),
                        values: 1,
                        key: describe_key(stored, shown, row),
                    }),
                }
            }
        }
        Ok(())
    }
}

/// Asks which columns are `money`, behind whatever domains, and how many decimals the database's own locale gives it.
async fn spellers(
    connection: &mut CopyConnection,
    chunk: &Chunk,
    plan: &Plan,
    outputs: &[usize],
) -> Result<Vec<(usize, Speller)>, Fault> {
    let is_money = |&output: &usize| {
        let value = input(plan, output).value;
        if (value.ty.scalar, value.kind) != (Scalar::String, TextKind::Other) {
            return "false".into();
        }
        let element = if value.ty.list { "[1]" } else { "" };
        format!("pg_typeof(coalesce({}{element}, NULL)) = 'money'::regtype", field(plan, output))
    };
    let sql = format!(
        "SET LOCAL lc_monetary TO DEFAULT;
         SELECT scale(0::money::numeric), {} FROM (SELECT) one LEFT JOIN ({} LIMIT 0) t ON true",
        Vec::from_iter(outputs.iter().map(is_money)).join(", "),
        chunk.select()
    );
    let rows = connection.query(&sql).await?;
    let answer = rows.first().and_then(|row| {
        let (decimals, are_money) = row.split_first()?;
        Some((decimals.as_ref()?.parse().ok()?, are_money))
    });
    let (decimals, are_money) = answer.ok_or_else(|| internal("the server did not describe the sample"))?;
    let speller = |(&output, is_money): (&usize, &Option<String>)| {
        let money_decimals = (is_money.as_deref() == Some("t")).then_some(decimals);
        (output, Speller { ty: input(plan, output).value.ty, money_decimals })
    };
    Ok(outputs.iter().zip(are_money).map(speller).collect())
}

//! Reads rows by their keys, for a copy that has to look again at pages which it has passed.

use std::collections::HashMap;

use roaring::RoaringTreemap;
use tailrace_change::{Fault, internal};
use tailrace_crds::{quote_ident, quote_literal};

use crate::copy::{Chunk, CopyConnection, from_where};
use crate::shape::Shape;
use crate::wire::Row;

/// Finds each row of a table at most once, however many keys are equal to its own.
pub struct KeyLookup<'a> {
    shape: &'a Shape,
    /// The key's columns, quoted.
    names: Vec<String>,
    /// Compares them with the row `asked`.
    equality: String,
    /// The places of the rows that were found, by partition.
    found: HashMap<u32, RoaringTreemap>,
}

impl<'a> KeyLookup<'a> {
    /// `key` has the columns of the shape's key, in any order.
    pub async fn new(connection: &mut CopyConnection, shape: &'a Shape, key: &[i16]) -> Result<Self, Fault> {
        // The index serves only its own operator, and an extension's is not on the search path.
        let sql = format!(
            "SELECT attname, format_type(atttypid, atttypmod), coalesce((
                 SELECT oprnamespace::regnamespace::text
                 FROM pg_index, unnest(indkey::int2[], indclass::oid[]) keys(number, class), pg_opclass c, pg_amop, pg_operator o
                 WHERE indexrelid = coalesce((SELECT conindid FROM pg_constraint WHERE oid = {index}), {index})
                   AND number = attnum AND c.oid = class AND o.oid = amopopr AND oprname = '='
                   AND (amopfamily, amoplefttype, amoprighttype) = (opcfamily, opcintype, opcintype) LIMIT 1), 'pg_catalog')
             FROM unnest(ARRAY{key:?}) WITH ORDINALITY asked(attnum, place) JOIN pg_attribute USING (attnum)
             WHERE attrelid = {} ORDER BY place",
            shape.oid,
            index = shape.key_oid.unwrap_or(0),
        );
        let (mut names, mut comparisons) = (Vec::new(), Vec::new());
        for (row, place) in connection.query(&sql).await?.into_iter().zip(1..) {
            let [Some(name), Some(ty), Some(schema)] = &row[..] else { return Err(senseless()) };
            let name = quote_ident(name);
            comparisons.push(format!("t.{name} OPERATOR({schema}.=) asked.column{place}::{ty}"));
            names.push(name);
        }
        Ok(Self { shape, names, equality: comparisons.join(" AND "), found: HashMap::new() })
    }

    /// The rows before `page` that have one of these keys, given as PostgreSQL's text. `None` if none is new.
    pub async fn chunk(
        &mut self,
        connection: &mut CopyConnection,
        keys: &[Vec<&str>],
        page: u64,
        columns: &[(&str, usize)],
    ) -> Result<Option<Chunk>, Fault> {
        let asked = from_where(self.shape, &[self.has_one_of(keys), format!("ctid < '({page},0)'")]);
        let rows =
            connection.query(&format!("SELECT tableoid, ctid, {} {asked}", self.names.join(", "))).await?;
        let mut new = Vec::new();
        for row in &rows {
            let (partition, place) = place_of(row).ok_or_else(senseless)?;
            if self.found.entry(partition).or_default().insert(place) {
                new.push(row[2..].iter().flatten().map(String::as_str).collect());
            }
        }
        Ok((!new.is_empty()).then(|| Chunk::new(self.shape, columns, &[self.has_one_of(&new)], 0)))
    }

    fn has_one_of(&self, keys: &[Vec<&str>]) -> String {
        let values = |key: &Vec<&str>| Vec::from_iter(key.iter().map(|text| quote_literal(text))).join(",");
        let values = Vec::from_iter(keys.iter().map(values)).join("),(");
        format!("EXISTS (SELECT FROM (VALUES ({values})) asked WHERE {})", self.equality)
    }
}

fn place_of(row: &Row) -> Option<(u32, u64)> {
    let [Some(partition), Some(ctid), ..] = &row[..] else { return None };
    let (page, item) = ctid.trim_matches(['(', ')']).split_once(',')?;
    // A page of 32 KiB has fewer than 2,048 rows, and a dense set is a small one.
    Some((partition.parse().ok()?, page.parse::<u64>().ok()? << 11 | item.parse::<u64>().ok()?))
}

fn senseless() -> Fault {
    internal("a lookup by key gave an answer that makes no sense")
}

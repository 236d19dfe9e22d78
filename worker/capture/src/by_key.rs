//! Reads rows by their keys, for a copy that has to look again at pages which it has passed.

use std::collections::HashMap;

use roaring::RoaringTreemap;
use tailrace_change::{Fault, internal};
use tailrace_crds::{quote_ident, quote_literal};

use crate::copy::{Chunk, CopyConnection, Cursor, Source};
use crate::schema::TableSchema;
use crate::wire::Row;

/// Finds each row of a table at most once, however many keys are equal to its own.
pub struct KeyLookup<'a> {
    schema: &'a TableSchema,
    /// The key's columns, quoted.
    names: Vec<String>,
    /// Compares them with the row `asked`.
    equality: String,
    /// Set if keys are to be constants, which let the planner leave other partitions unlocked: what comes before and
    /// after each column's value.
    constants: Option<Vec<(String, String)>>,
    /// The places of the rows that were found, by partition.
    found: HashMap<u32, RoaringTreemap>,
}

impl<'a> KeyLookup<'a> {
    /// `key` has the columns of the schema's key, in any order. With `prunes` it is to be asked for few keys at once.
    pub async fn new(
        connection: &mut CopyConnection,
        schema: &'a TableSchema,
        key: &[i16],
        prunes: bool,
    ) -> Result<Self, Fault> {
        // The index serves only its own operator, and an extension's is not on the search path.
        let sql = format!(
            "SELECT attname, format_type(atttypid, atttypmod), coalesce((
                 SELECT oprnamespace::regnamespace::text
                 FROM pg_index, unnest(indkey::int2[], indclass::oid[]) keys(number, class), pg_opclass c, pg_amop, pg_operator o
                 WHERE indexrelid = coalesce((SELECT conindid FROM pg_constraint WHERE oid = {index}), {index})
                   AND number = attnum AND c.oid = class AND o.oid = amopopr AND oprname = '='
                   AND (amopfamily, amoplefttype, amoprighttype) = (opcfamily, opcintype, opcintype) LIMIT 1), 'pg_catalog'),
                 (SELECT format_type(coalesce(nullif(typbasetype, 0), oid), -1) FROM pg_type WHERE oid = atttypid)
             FROM unnest(ARRAY{key:?}) WITH ORDINALITY asked(attnum, place) JOIN pg_attribute USING (attnum)
             WHERE attrelid = {} ORDER BY place",
            schema.oid,
            index = schema.key_oid.unwrap_or(0),
        );
        let (mut names, mut comparisons, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        for (row, place) in connection.query(&sql).await?.into_iter().zip(1..) {
            let [Some(name), Some(ty), Some(schema), Some(base_type)] = &row[..] else {
                return Err(senseless());
            };
            let name = quote_ident(name);
            comparisons.push(format!("t.{name} OPERATOR({schema}.=) asked.column{place}::{ty}"));
            constants.push((format!("t.{name} OPERATOR({schema}.=) "), format!("::{base_type}")));
            names.push(name);
        }
        Ok(Self {
            schema,
            names,
            equality: comparisons.join(" AND "),
            constants: prunes.then_some(constants),
            found: HashMap::new(),
        })
    }

    /// The rows before the cursor that have one of these keys, given as PostgreSQL's text. `None` if none is new.
    pub async fn chunk(
        &mut self,
        connection: &mut CopyConnection,
        keys: &[Vec<&str>],
        cursor: &Cursor,
        columns: &[(&str, usize)],
    ) -> Result<Option<Chunk>, Fault> {
        let asked = Source::whole(self.schema).rows(self.schema, &[self.has_one_of(keys)]);
        let rows =
            connection.query(&format!("SELECT tableoid, ctid, {} {asked}", self.names.join(", "))).await?;
        let mut new = Vec::new();
        for row in &rows {
            let (partition, page, item) = place_of(row).ok_or_else(senseless)?;
            // A page of 32 KiB has fewer than 2,048 rows, and a dense set is a small one.
            if page < cursor.page_in(partition)
                && self.found.entry(partition).or_default().insert(page << 11 | item)
            {
                new.push(row[2..].iter().flatten().map(String::as_str).collect());
            }
        }
        Ok((!new.is_empty()).then(|| Chunk::matching(self.schema, columns, self.has_one_of(&new))))
    }

    fn has_one_of(&self, keys: &[Vec<&str>]) -> String {
        if let Some(constants) = &self.constants {
            let equals = |(text, (before, after)): (&&str, &(String, String))| {
                format!("{before}{}{after}", quote_literal(text))
            };
            let is_key =
                |key: &Vec<&str>| Vec::from_iter(key.iter().zip(constants).map(equals)).join(" AND ");
            return format!("({})", Vec::from_iter(keys.iter().map(is_key)).join(" OR "));
        }
        let values = |key: &Vec<&str>| Vec::from_iter(key.iter().map(|text| quote_literal(text))).join(",");
        let values = Vec::from_iter(keys.iter().map(values)).join("),(");
        format!("EXISTS (SELECT FROM (VALUES ({values})) asked WHERE {})", self.equality)
    }
}

fn place_of(row: &Row) -> Option<(u32, u64, u64)> {
    let [Some(partition), Some(ctid), ..] = &row[..] else { return None };
    let (page, item) = ctid.trim_matches(['(', ')']).split_once(',')?;
    Some((partition.parse().ok()?, page.parse().ok()?, item.parse().ok()?))
}

fn senseless() -> Fault {
    internal("a lookup by key gave an answer that makes no sense")
}

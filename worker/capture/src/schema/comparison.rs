//! How a table's values compare: the collations of its text, and the sets of columns that are unique.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tokio_postgres::types::{Json, Type};
use tokio_postgres::{Client, Error};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// The database's encoding.
    pub encoding: String,
    pub default: Collation,
    /// By attribute number, for the columns that do not have the default.
    pub collations: BTreeMap<i16, Collation>,
    pub unique_indexes: Vec<UniqueIndex>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collation {
    pub name: String,
    /// As in `pg_collation`: `c` for the C library, `i` for ICU, `b` for PostgreSQL's own.
    pub provider: char,
    /// The locale that orders text.
    pub collate: String,
    /// The locale that says what is a letter, and of which case.
    pub ctype: String,
    pub deterministic: bool,
}

/// A valid index on plain columns that covers every row, and is checked at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UniqueIndex {
    pub oid: u32,
    pub columns: Vec<i16>,
    pub nulls_may_repeat: bool,
}

/// Rows are read as JSON where their columns differ between releases.
const SQL: &str = "
    WITH collations AS (
        SELECT oid, json_build_object(
            'name', name, 'provider', provider, 'deterministic', deterministic,
            'collate', coalesce(locale, ordering, ''), 'ctype', coalesce(locale, ctype, '')) AS facts
        FROM (SELECT oid, collname::text, collprovider::text, collisdeterministic, collcollate::text, collctype::text,
                     coalesce(to_jsonb(c) ->> 'colllocale', to_jsonb(c) ->> 'colliculocale')
              FROM pg_collation c
              WHERE collprovider <> 'd' AND oid IN (SELECT attcollation FROM pg_attribute WHERE attrelid = ANY($1))
              UNION ALL
              SELECT 0::oid, 'default', coalesce(to_jsonb(d) ->> 'datlocprovider', 'c'), true, datcollate::text,
                     datctype::text, coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale')
              FROM pg_database d WHERE datname = current_database()
        ) found(oid, name, provider, deterministic, ordering, ctype, locale))
    SELECT t.oid, json_build_object(
        'encoding', current_setting('server_encoding'),
        'default', (SELECT facts FROM collations WHERE oid = 0),
        'collations', (SELECT coalesce(json_object_agg(attnum, facts), '{}')
                       FROM pg_attribute JOIN collations c ON c.oid = attcollation AND c.oid <> 0
                       WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped),
        'uniqueIndexes', ARRAY(
            SELECT json_build_object(
                'oid', indexrelid::bigint, 'columns', (indkey::int2[])[0:indnkeyatts - 1],
                'nullsMayRepeat', (to_jsonb(i) ->> 'indnullsnotdistinct') IS DISTINCT FROM 'true')
            FROM pg_index i
            WHERE indrelid = t.oid AND indisunique AND indisvalid AND indimmediate
                  AND indpred IS NULL AND indexprs IS NULL
            ORDER BY indexrelid))
    FROM unnest($1) t(oid)";

impl Comparison {
    pub(crate) async fn read(client: &Client, oids: &[u32]) -> Result<HashMap<u32, Self>, Error> {
        let rows = client.query_typed(SQL, &[(&oids, Type::OID_ARRAY)]).await?;
        rows.iter().map(|row| Ok((row.get(0), row.try_get::<_, Json<Self>>(1)?.0))).collect()
    }

    pub fn collation(&self, attnum: i16) -> &Collation {
        self.collations.get(&attnum).unwrap_or(&self.default)
    }
}

//! A first look at a database, for writing a manifest.

use std::collections::BTreeSet;

use tailrace_crds::{Fault, TableName, spell_ident};
use tokio_postgres::types::Type;

use crate::{Database, server::Server};

pub struct Overview {
    pub superuser: bool,
    /// Whether the role may create a publication.
    pub may_create: bool,
    /// The tables that the spec matches, in order.
    pub tables: Vec<Candidate>,
}

pub struct Candidate {
    pub name: TableName,
    pub owned: bool,
    /// What keeps the role from following it, whoever publishes it.
    pub obstacles: Vec<Fault>,
}

impl Database {
    pub async fn overview(&self) -> Result<Overview, Fault> {
        let session = self.session();
        let server = Server::read(session).await?;
        let mut tables = Vec::new();
        for table in self.catalog_snapshot(session).await?.matched.values() {
            let obstacles = self.own_fitness(session, table, true).await?.faults;
            tables.push(Candidate { name: table.root.name.clone(), owned: table.root.owned, obstacles });
        }
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Overview { superuser: server.superuser, may_create: server.may_create, tables })
    }

    /// An administrator's publication that sends every change of all these tables.
    pub async fn publication_of(&self, tables: &[&TableName]) -> Result<Option<String>, Fault> {
        let sql = r#"
            SELECT pubname::text FROM pg_publication p JOIN pg_publication_tables USING (pubname)
            WHERE pubinsert AND pubupdate AND pubdelete AND pubtruncate
              AND coalesce(obj_description(p.oid, 'pg_publication'), '') NOT LIKE '%"tailrace":%'
              AND (schemaname::text, tablename::text) IN (SELECT * FROM unnest($1, $2))
            GROUP BY pubname HAVING count(*) = cardinality($1) ORDER BY pubname"#;
        let (schemas, names): (Vec<_>, Vec<_>) =
            tables.iter().map(|table| (&table.schema, &table.name)).unzip();
        let rows =
            self.session().query(sql, &[(&schemas, Type::TEXT_ARRAY), (&names, Type::TEXT_ARRAY)]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    /// The statements that make a role which can follow these tables and change nothing.
    pub fn least_privilege_role(&self, role: &str, tables: &[&TableName]) -> Vec<String> {
        let role = spell_ident(role);
        let schemas: BTreeSet<String> = tables.iter().map(|table| spell_ident(&table.schema)).collect();
        let names: Vec<String> = tables.iter().map(ToString::to_string).collect();
        vec![
            format!("CREATE ROLE {role} LOGIN REPLICATION; -- then set its password"),
            format!("GRANT USAGE ON SCHEMA {} TO {role};", Vec::from_iter(schemas).join(", ")),
            format!("GRANT SELECT ON {} TO {role};", names.join(", ")),
            self.create_publication(tables.iter().copied()),
        ]
    }
}

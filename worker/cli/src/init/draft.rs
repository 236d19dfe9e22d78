//! The text of the manifest and of its Secret.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tailrace_crds::TableName;
use tailrace_postgres::{Candidate, Endpoint};

use super::yaml::{entry, field, quoted, scalar};
use super::{LISTED_TABLES, Options};
use crate::exit::Exit;

pub struct Draft<'a> {
    options: &'a Options,
    endpoint: &'a Endpoint,
    password: Option<&'a str>,
    publication: String,
    tables: String,
}

impl<'a> Draft<'a> {
    /// It selects what the flags ask for, or else everything.
    pub fn new(options: &'a Options, endpoint: &'a Endpoint, password: Option<&'a str>) -> Self {
        let asked = entries(&options.tables, &options.schemas);
        let tables = if asked.is_empty() { entry("pattern", ".*") } else { asked };
        Self { options, endpoint, password, publication: String::new(), tables }
    }

    pub fn select(&mut self, chosen: &[&TableName], left_out: &[&Candidate]) {
        let named = &self.options.tables;
        let found = chosen.iter().copied().filter(|name| !named.contains(name));
        if chosen.len() + left_out.len() > LISTED_TABLES {
            self.tables = entries(named, found.map(|name| &name.schema));
        } else if !chosen.is_empty() {
            self.tables = entries(named.iter().chain(found), []);
            for Candidate { name, obstacles, .. } in left_out {
                self.tables +=
                    &format!("    # - name: {}  # {}\n", scalar(&name.to_string()), obstacles[0].reason);
            }
        }
    }

    pub fn leave_publication_to_administrator(&mut self, existing: Option<&str>) {
        let name = existing.map(|name| format!("name: {}, ", quoted(name))).unwrap_or_default();
        self.publication =
            format!("    publication: {{{name}manage: false}}  # this role cannot publish the tables\n");
    }

    pub fn render(&self) -> Result<String, Exit> {
        let Options { s3_endpoint, s3_region, secret_file, .. } = self.options;
        let reference =
            format!("passwordSecretRef: {{name: {}, key: password}}", scalar(&self.secret_name()));
        let password = match (self.password, secret_file) {
            (None, _) => String::new(),
            (_, Some(_)) => format!("    {reference}\n"),
            (_, None) => format!(
                "    # The password is read from PGPASSWORD. In a cluster, it is in a Secret:\n    # {reference}\n"
            ),
        };
        let mut s3 = field("        endpoint", s3_endpoint) + &field("        region", s3_region);
        if !s3.is_empty() {
            s3.insert_str(0, "      s3:  # keys come from the AWS chain, or from credentialsSecretRef\n");
        }
        let (metadata, uri) = (self.metadata(&self.name()), scalar(&self.endpoint.public_uri()));
        let (publication, tables, warehouse) = (&self.publication, &self.tables, scalar(&self.warehouse()?));
        Ok(format!(
            "\
apiVersion: tailrace.dev/v1alpha1
kind: CdcPipeline
{metadata}spec:
  source:
    uri: {uri}
{password}{publication}  tables:  # the first entry that matches a table decides
{tables}  destination:
    iceberg:
      warehouse: {warehouse}
{s3}  commitInterval: 10s  # how often changes reach the lake
"
        ))
    }

    pub fn write_secret(&self, path: &Path) -> Result<(), Exit> {
        let missing = || Exit::Usage("--secret-file needs a password, in the URI or in PGPASSWORD".into());
        let (metadata, password) =
            (self.metadata(&self.secret_name()), quoted(self.password.ok_or_else(missing)?));
        let secret = format!("apiVersion: v1\nkind: Secret\n{metadata}stringData:\n  password: {password}\n");
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(secret.as_bytes()))
            .map_err(|error| Exit::Usage(format!("cannot create {}: {error}", path.display())))
    }

    fn name(&self) -> String {
        let database =
            self.endpoint.database().to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let derived = Some(database.trim_matches('-')).filter(|name| !name.is_empty());
        self.options.name.as_deref().or(derived).unwrap_or("pipeline").to_owned()
    }

    fn secret_name(&self) -> String {
        format!("{}-source", self.name())
    }

    fn metadata(&self, name: &str) -> String {
        format!("metadata:\n  name: {}\n{}", scalar(name), field("  namespace", &self.options.namespace))
    }

    fn warehouse(&self) -> Result<String, Exit> {
        match &self.options.warehouse {
            uri if uri.contains("://") => Ok(uri.clone()),
            folder => Ok(format!("file://{}", std::path::absolute(folder)?.display())),
        }
    }
}

fn entries<'a>(
    tables: impl IntoIterator<Item = &'a TableName>,
    schemas: impl IntoIterator<Item = &'a String>,
) -> String {
    let names = BTreeSet::from_iter(tables).into_iter().map(|name| entry("name", &name.to_string()));
    let patterns =
        BTreeSet::from_iter(schemas).into_iter().map(|schema| format!(r"{}\..*", regex::escape(schema)));
    names.chain(patterns.map(|pattern| entry("pattern", &pattern))).collect()
}

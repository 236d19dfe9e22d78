//! Which tables the spec means, and which of them can flow.

use std::collections::{BTreeMap, HashMap, HashSet};

use regex::Regex;
use tailrace_crds::{Fault, Reason, TableEntry, TableName, closest, table_regex};

use crate::catalog::{self, Listed, Relation, Table};
use crate::fitness::check_kind;
use crate::publication::Publication;
use crate::{Database, session::Session};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selected {
    pub oid: u32,
    pub name: TableName,
    /// The index of its entry in `spec.tables`.
    pub entry: usize,
    pub target: TableName,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// Safe to copy, and to stream after [`Database::sync_publication`].
    pub tables: Vec<Selected>,
    /// Matched by a pattern, but unfit.
    pub skipped: Vec<(TableName, Fault)>,
    /// Named, but absent. That blocks only a first start; later it is a dropped table.
    pub missing: Vec<(TableName, Fault)>,
    /// What stalls the pipeline.
    pub faults: Vec<Fault>,
}

/// A selection, with what it takes to bring the source in line with it.
#[derive(Default)]
pub(crate) struct Survey {
    pub selection: Selection,
    pub publication: Option<Publication>,
    /// Every table that the spec means, fit or not.
    pub matched: HashMap<u32, Table>,
    /// Unfit tables that stall the pipeline. They stay published, so that it can go on without a new copy.
    pub held: HashSet<u32>,
    pub set_full: Vec<TableName>,
    /// Entries that select nothing.
    pub idle_entries: Vec<Fault>,
}

/// The entries of `spec.tables`, compiled.
pub(crate) struct Matchers {
    names: HashMap<TableName, usize>,
    patterns: Vec<(usize, Regex, Option<Regex>)>,
}

impl Matchers {
    pub fn new(entries: &[TableEntry]) -> Result<Self, Fault> {
        let mut matchers = Self { names: HashMap::new(), patterns: Vec::new() };
        for (index, entry) in entries.iter().enumerate() {
            let invalid =
                |message| Fault::stall(Reason::InvalidSpec, message, format!("correct spec.tables[{index}]"));
            let compile =
                |pattern: &Option<String>| pattern.as_deref().map(table_regex).transpose().map_err(invalid);
            if let Some(name) = &entry.name {
                matchers.names.entry(name.parse().map_err(invalid)?).or_insert(index);
            } else if let Some(pattern) = compile(&entry.pattern)? {
                matchers.patterns.push((index, pattern, compile(&entry.exclude)?));
            }
        }
        Ok(matchers)
    }

    /// The first entry that matches.
    fn entry(&self, table: &Listed) -> Option<usize> {
        let by_pattern = open_to_patterns(table).then(|| {
            let text = format!("{}.{}", table.name.schema, table.name.name);
            let excluded =
                |exclude: &Option<Regex>| exclude.as_ref().is_some_and(|exclude| exclude.is_match(&text));
            let found = self
                .patterns
                .iter()
                .find(|(_, pattern, exclude)| pattern.is_match(&text) && !excluded(exclude));
            found.map(|(index, ..)| *index)
        });
        by_pattern.flatten().into_iter().chain(self.names.get(&table.name).copied()).min()
    }
}

fn open_to_patterns(table: &Listed) -> bool {
    // Following a lake's own catalog would make each commit cause the next.
    let name = table.name.name.as_str();
    let lake_catalog =
        matches!(name, "iceberg_tables" | "iceberg_namespace_properties") || name.starts_with("ducklake_");
    table.is_table() && table.logged && table.parent.is_none() && !table.is_system() && !lake_catalog
}

impl Database {
    /// A few catalog queries, which lock no table.
    pub async fn select_tables(&self) -> Result<Selection, Fault> {
        Ok(self.survey(self.session()).await?.selection)
    }

    pub(crate) async fn survey(&self, session: Session<'_>) -> Result<Survey, Fault> {
        let publication = if self.streams() { self.publication(session).await? } else { None };
        let listed = catalog::list(session).await?;
        let entries: Vec<(&Listed, usize)> =
            listed.iter().filter_map(|table| Some((table, self.matchers.entry(table)?))).collect();
        let chosen: HashSet<u32> = entries.iter().map(|(table, _)| table.oid).collect();
        let parents: HashMap<u32, u32> =
            listed.iter().filter_map(|table| Some((table.oid, table.parent?))).collect();
        let lineage = |oid| std::iter::successors(Some(oid), |oid| parents.get(oid).copied());
        let oids: Vec<u32> = chosen.iter().flat_map(|oid| lineage(*oid)).collect();
        let mut tables = catalog::tables(session, &oids, self.version).await?;

        let mut survey = Survey::default();
        for &(found, entry) in &entries {
            let Some(table) = tables.get(&found.oid) else { continue };
            if let Some(fault) = check_kind(found) {
                survey.selection.faults.push(fault);
                continue;
            }
            let ancestors: Vec<&Relation> =
                lineage(found.oid).skip(1).filter_map(|oid| Some(&tables.get(&oid)?.root)).collect();
            if let Some(ancestor) = ancestors.iter().find(|ancestor| chosen.contains(&ancestor.oid)) {
                survey.selection.faults.push(Fault::stall(
                    Reason::TableUnsupported,
                    format!("{} is a partition of {}, which is selected too", found.name, ancestor.name),
                    format!("remove spec.tables[{entry}]: a partitioned table flows as one table"),
                ));
                continue;
            }
            let fitness = self.fitness(session, table, &ancestors, publication.as_ref()).await?;
            let spec = &self.pipeline.spec.tables[entry];
            if fitness.faults.is_empty() {
                let (oid, name) = (found.oid, found.name.clone());
                survey.selection.tables.push(Selected { oid, target: spec.target_of(&name), name, entry });
                survey.set_full.extend(fitness.set_full);
            } else if spec.name.is_some() {
                survey.held.extend((!table.is_harmed_by_publishing()).then_some(found.oid));
                survey.selection.faults.extend(fitness.faults);
            } else {
                survey
                    .selection
                    .skipped
                    .extend(merge(fitness.faults).map(|fault| (found.name.clone(), fault)));
            }
        }
        survey.refuse_shared_targets();
        self.find_idle_entries(&listed, &entries, &mut survey);
        tables.retain(|oid, _| chosen.contains(oid));
        (survey.publication, survey.matched) = (publication, tables);
        if self.streams() {
            let faults = self.check_publication(survey.publication.as_ref(), &survey.publishable());
            survey.selection.faults.extend(faults);
        }
        let mut seen = HashSet::new();
        survey.selection.faults.retain(|fault| seen.insert(fault.clone()));
        Ok(survey)
    }

    fn find_idle_entries(&self, listed: &[Listed], matched: &[(&Listed, usize)], survey: &mut Survey) {
        let used: HashSet<usize> = matched.iter().map(|(_, entry)| *entry).collect();
        for (index, entry) in
            self.pipeline.spec.tables.iter().enumerate().filter(|(index, _)| !used.contains(index))
        {
            let Some(name) = entry.table_name() else {
                survey.idle_entries.push(Fault::stall(
                    Reason::TableNotFound,
                    format!("spec.tables[{index}].pattern selects no table in {} yet", self.endpoint),
                    "a pattern matches the whole of schema.table, as 'public\\..*' does",
                ));
                continue;
            };
            match matched.iter().find(|(table, _)| table.name == name) {
                Some((_, first)) => survey.idle_entries.push(Fault::stall(
                    Reason::InvalidSpec,
                    format!("spec.tables[{index}] has no effect: spec.tables[{first}] matches {name} first"),
                    format!("move spec.tables[{index}] above spec.tables[{first}]"),
                )),
                None => {
                    let hint = meant(&name, listed).map(|meant| format!(": did you mean {meant}?"));
                    let fix = format!(
                        "correct spec.tables[{index}].name{}",
                        hint.unwrap_or(", or create the table".into())
                    );
                    let message = format!("there is no table {name} in {}", self.endpoint);
                    survey.selection.missing.push((name, Fault::stall(Reason::TableNotFound, message, fix)));
                }
            }
        }
    }
}

impl Survey {
    /// The tables that an administrator could publish now without harm.
    pub fn publishable(&self) -> Vec<&TableName> {
        let is_safe =
            |table: &&Table| !table.is_harmed_by_publishing() && table.relations().all(|r| r.logged);
        let mut names: Vec<_> = self.matched.values().filter(is_safe).map(|table| &table.root.name).collect();
        names.sort();
        names
    }

    fn refuse_shared_targets(&mut self) {
        let mut first_source: BTreeMap<&TableName, &Selected> = BTreeMap::new();
        for table in &self.selection.tables {
            let Some(other) = first_source.insert(&table.target, table) else { continue };
            let renamed = if table.target == table.name { other } else { table };
            self.selection.faults.push(Fault::stall(
                Reason::TargetExists,
                format!("{} and {} both have the target {}", other.name, table.name, table.target),
                format!("change spec.tables[{}].target", renamed.entry),
            ));
            self.held.extend([other.oid, table.oid]);
        }
        self.selection.tables.retain(|table| !self.held.contains(&table.oid));
    }
}

/// One fault that says all that is wrong with a table, with a line of its fix for each.
fn merge(faults: Vec<Fault>) -> Option<Fault> {
    faults.into_iter().reduce(|all, next| Fault {
        message: format!("{}; {}", all.message, next.message),
        fix: format!("{}\n{}", all.fix, next.fix),
        ..all
    })
}

/// The table of that name in another schema or case, or else one that is spelt nearly so.
fn meant<'a>(wrong: &TableName, listed: &'a [Listed]) -> Option<&'a TableName> {
    let names =
        || listed.iter().filter(|table| table.is_table() && !table.is_system()).map(|table| &table.name);
    let name = closest(&wrong.name, names().map(|table| table.name.as_str()))?;
    names()
        .filter(|table| table.name == name)
        .min_by_key(|table| strsim::osa_distance(&table.schema, &wrong.schema))
}

//! What each partition of a table logs of its old rows.
//!
//! A change that is sent under the root's name is labelled by the root's replica identity, and filled by the
//! partition's. The stream describes a partition before its first change, and then does not say whose a change is.

use std::collections::HashSet;

use tailrace_capture::pgoutput::{Datum, Relation, RowChange};

#[derive(Default)]
pub struct PartitionIdentities {
    /// The oid and the column names that `partial` counts positions in.
    root: Option<(u32, Vec<String>)>,
    partial: Vec<PartialIdentity>,
}

/// A replica identity other than FULL.
pub struct PartialIdentity {
    /// For each of the root's columns.
    pub logged: Vec<bool>,
    /// Whether the table has been sent for a copy because this says too little.
    pub answered: bool,
    partitions: HashSet<u32>,
}

impl PartitionIdentities {
    pub fn has_begun(&self) -> bool {
        self.root.is_some()
    }

    /// True if all is forgotten, because the root or its columns are other than before.
    pub fn begin(&mut self, root: &Relation) -> bool {
        let now = Some((root.oid, root.columns.iter().map(|column| column.name.clone()).collect()));
        let is_new = self.root != now;
        if is_new {
            *self = Self { root: now, partial: Vec::new() };
        }
        is_new
    }

    pub fn describe(&mut self, root: &Relation, partition: &Relation) {
        self.partial.retain_mut(|identity| {
            identity.partitions.remove(&partition.oid);
            !identity.partitions.is_empty()
        });
        // Under a column list, a partition's description may have other columns than its root's.
        let logged = Vec::from_iter(root.columns.iter().map(|column| {
            partition.columns.iter().find(|own| own.name == column.name).unwrap_or(column).in_identity
        }));
        // With no identity at all, PostgreSQL refuses its updates and deletes.
        if partition.full_identity || !logged.contains(&true) {
            return;
        }
        match self.partial.iter_mut().find(|identity| identity.logged == logged && !identity.answered) {
            Some(identity) => identity.partitions.extend([partition.oid]),
            None => self.partial.push(PartialIdentity {
                logged,
                answered: false,
                partitions: [partition.oid].into(),
            }),
        }
    }

    /// Those that an update or delete may have been logged by: its old row has no value outside them.
    pub fn behind<'a>(&'a mut self, change: RowChange<'a>) -> impl Iterator<Item = &'a mut PartialIdentity> {
        self.partial.iter_mut().filter(move |identity| {
            change.old.is_none_or(|old| {
                old.datums().zip(&identity.logged).all(|(datum, logged)| *logged || datum == Datum::Null)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_capture::pgoutput::{Message, RelationColumn, parse};
    use tailrace_change::TableName;

    use super::*;

    /// With no `key`, its identity is FULL.
    fn relation(oid: u32, names: [&str; 2], key: Option<&str>) -> Relation {
        let column = |name: &str| RelationColumn {
            name: name.into(),
            type_oid: 25,
            typmod: -1,
            in_identity: key.is_none_or(|key| key == name),
        };
        let (name, columns) = (TableName::new("public", "t"), names.map(column).into());
        Relation { oid, name, columns, full_identity: key.is_none(), partition_of: None }
    }

    fn behind(identities: &mut PartitionIdentities, old_row: &[u8]) -> Vec<Vec<bool>> {
        let delete = [b"D\0\0\0\x01O\0\x02", old_row].concat();
        let Ok(Message::Row { change, .. }) = parse(&delete) else { panic!("not a change") };
        identities.behind(change).map(|identity| identity.logged.clone()).collect()
    }

    #[test]
    fn a_bare_key_is_put_down_to_a_partition_only_while_one_logs_no_more() {
        let (bare, whole) = (b"t\0\0\0\x011n", b"t\0\0\0\x011t\0\0\0\x01a");
        let (root, mut identities) = (relation(1, ["id", "v"], None), PartitionIdentities::default());
        identities.describe(&root, &relation(2, ["id", "v"], None));
        identities.describe(&root, &relation(3, ["id", "v"], Some("none")));
        assert!(behind(&mut identities, bare).is_empty());

        identities.describe(&root, &relation(3, ["v", "id"], Some("id")));
        assert_eq!(behind(&mut identities, bare), [[true, false]]);
        assert!(behind(&mut identities, whole).is_empty());

        identities.describe(&root, &relation(3, ["v", "id"], None));
        assert!(behind(&mut identities, bare).is_empty());
    }
}

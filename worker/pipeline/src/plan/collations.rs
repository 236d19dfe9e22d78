//! Compiles a transform under the collations of its table.

use tailrace_capture::TableSchema;
use tailrace_change::{Column, Fault};
use tailrace_transform::{Collation, Collations, Locale, Transform};

use super::{Input, Plan};

pub fn compile(
    sql: &str,
    schema: &TableSchema,
    inputs: &[Input],
    columns: &[Column],
) -> Result<Transform, Fault> {
    let kinds: Vec<_> = inputs.iter().map(|input| input.value.kind).collect();
    Transform::compile_under(
        sql,
        &schema.name,
        columns,
        &kinds,
        &collations(schema, inputs).unwrap_or_default(),
    )
}

fn collations(schema: &TableSchema, inputs: &[Input]) -> Option<Collations> {
    let comparison = schema.comparison.as_ref()?;
    let of = |attnum: Option<i16>| {
        let found = attnum.map_or(&comparison.default, |attnum| comparison.collation(attnum));
        Collation::of(Locale {
            name: &found.name,
            provider: found.provider,
            collate: &found.collate,
            ctype: &found.ctype,
            deterministic: found.deterministic,
            encoding: &comparison.encoding,
        })
    };
    Some(Collations {
        database: of(None),
        columns: inputs.iter().map(|input| of(Some(input.column.attnum))).collect(),
    })
}

impl Plan {
    /// A column that the transform computes with, and that had another collation in the earlier schema.
    pub fn recollated_since(&self, earlier: &TableSchema) -> Option<&str> {
        let (before, now) = earlier.comparison.as_ref().zip(self.schema.comparison.as_ref())?;
        let computed = self.outputs.iter().filter(|output| !output.passthrough);
        let reads = computed.flat_map(|output| &output.reads).chain(self.filter_reads().unwrap_or_default());
        let mut columns = reads.map(|&input| &self.inputs[input].column);
        let column =
            columns.find(|column| before.collation(column.attnum) != now.collation(column.attnum))?;
        Some(&column.name)
    }
}

//! The functions that a transform may call. Each gives the same result for the same row, every time.

mod bytes;
mod json;
mod list;
mod math;
mod pattern;
mod text;
mod time;

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion_expr::{ColumnarValue, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};
use tailrace_change::{Fault, internal};

pub use json::{checked_json, json_field, json_path, normalized};
pub use list::{element, is_among};
pub use pattern::like;

use crate::cast::cast;
use crate::collation::Derived;
use crate::term::{OPTIONS, Term};
use crate::types::Type;
use crate::{beyond_one_row, cells, logic, refuse, unsupported};

const UNSTABLE: &str = "now random random_normal setseed uuid gen_random_uuid uuid_generate_v4 uuidv4 uuidv7 \
    current_date current_time current_timestamp localtime localtimestamp clock_timestamp statement_timestamp \
    transaction_timestamp timeofday today nextval currval lastval txid_current pg_current_xact_id \
    current_setting current_user session_user current_role current_schema current_database current_catalog";
const AGGREGATES: &str = "count sum avg min max array_agg string_agg json_agg jsonb_agg bool_and bool_or every \
    stddev variance median percentile_cont percentile_disc";

pub fn refuse_unstable(name: &str) -> Result<(), Fault> {
    if !UNSTABLE.split(' ').any(|known| known == name) {
        return Ok(());
    }
    Err(refuse(
        format!("{name} is volatile: it would give another value when a row is replayed or copied again"),
        "use a column of the row; for the time of a change, the modes SoftDelete and Changelog add _changed_at",
    ))
}

pub fn refuse_aggregate(name: &str) -> Result<(), Fault> {
    if AGGREGATES.split(' ').any(|known| known == name) {
        return Err(beyond_one_row(format!("the aggregate {name}()")));
    }
    Ok(())
}

/// A function's name and arguments.
struct Call<'a> {
    name: &'a str,
    arguments: Vec<Term>,
}

/// `None` from a family of functions means that the name is not one of its own.
type Found = Result<Option<Term>, Fault>;

pub fn call(name: &str, arguments: Vec<Term>) -> Result<Term, Fault> {
    let call = Call { name, arguments };
    let families: [fn(&Call) -> Found; 8] =
        [conditional, bytes::call, text::call, pattern::call, math::call, time::call, json::call, list::call];
    let found = families.iter().find_map(|family| family(&call).transpose());
    let term = found.unwrap_or_else(|| Err(unsupported(format!("the function {name}()"))))?;
    Ok(term.collated(call.collation()))
}

fn conditional(call: &Call) -> Found {
    let all = || call.arguments.clone();
    match (call.name, call.arguments.as_slice()) {
        ("coalesce", [_, ..]) => logic::coalesce(all()),
        ("greatest", [_, ..]) => logic::extreme(all(), Operator::Gt, "GREATEST"),
        ("least", [_, ..]) => logic::extreme(all(), Operator::Lt, "LEAST"),
        ("nullif", [a, b]) => logic::null_if(a.clone(), b.clone()),
        ("coalesce" | "greatest" | "least" | "nullif", _) => Err(call.mismatch("values of one type")),
        _ => return Ok(None),
    }
    .map(Some)
}

impl Call<'_> {
    /// The arguments as these types.
    fn typed(&self, types: &[Type]) -> Result<Vec<Term>, Fault> {
        self.typed_from(types.len(), types)
    }

    /// The same, where only the first `required` have to be there.
    fn typed_from(&self, required: usize, types: &[Type]) -> Result<Vec<Term>, Fault> {
        let given = self.arguments.iter().zip(types);
        let counted = (required..=types.len()).contains(&self.arguments.len());
        if !counted || !given.clone().all(|(term, &ty)| term.ty.converts_to(ty)) {
            return Err(self.mismatch(&listed(types.iter().copied())));
        }
        given.map(|(term, &ty)| cast(term.clone(), ty)).collect()
    }

    fn collation(&self) -> Derived {
        Term::collation_of(&self.arguments)
    }

    fn type_of(&self, index: usize) -> Type {
        self.arguments.get(index).map_or(Type::Unknown, |term| term.ty)
    }

    fn mismatch(&self, wanted: &str) -> Fault {
        refuse(
            format!(
                "there is no function {}({})",
                self.name,
                listed(self.arguments.iter().map(|term| term.ty))
            ),
            format!("call it as {}({wanted}), with a CAST where one is needed", self.name),
        )
    }
}

fn listed(types: impl Iterator<Item = Type>) -> String {
    types.map(|ty| ty.to_string()).collect::<Vec<_>>().join(", ")
}

/// Calls one of DataFusion's functions, of those that agree with PostgreSQL's.
fn library(function: Arc<ScalarUDF>, ty: Type, arguments: &[Term]) -> Result<Term, Fault> {
    let arg_fields: Vec<_> =
        arguments.iter().map(|term| Arc::new(Field::new("", term.ty.layout(), true))).collect();
    let scalar_arguments = &vec![None; arguments.len()];
    let return_field = function
        .return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments })
        .map_err(internal)?;
    Term::apply(ty, arguments, move |a| {
        let result = function.invoke_with_args(ScalarFunctionArgs {
            args: a.iter().cloned().map(ColumnarValue::Array).collect(),
            arg_fields: arg_fields.clone(),
            number_rows: a[0].len(),
            return_field: return_field.clone(),
            config_options: OPTIONS.clone(),
        });
        let values = result.and_then(|values| values.into_array(a[0].len()));
        cells::convert(&values.map_err(|_| "a function's argument is out of range")?, &ty.layout())
    })
}

//! A typed expression, and how one is built from others.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_physical_expr::expressions::{self, Literal};
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use tailrace_change::{ColumnType, Fault, Scalar, TextKind, internal};

use crate::cells::{self, Outcome};
use crate::collation::Derived;
use crate::types::Type;
use crate::{budget, cast, evaluate, infinity, refuse};

/// Evaluation recurses on the caller's stack.
pub const MAX_DEPTH: usize = 100;
/// COALESCE, BETWEEN and the like repeat an operand, so nesting them multiplies the work.
const MAX_OPERATIONS: usize = 50_000;

pub static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

/// Why a kernel failed on some row.
#[derive(Debug)]
pub struct RowError(pub &'static str);

impl fmt::Display for RowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for RowError {}

#[derive(Clone, Debug)]
pub struct Term {
    pub ty: Type,
    /// Gives values in `ty.layout()`.
    pub expr: Arc<dyn PhysicalExpr>,
    pub reads: BTreeSet<usize>,
    /// Set if this is a bare input column, which it gives as the lake holds it.
    pub column: Option<Arc<dyn PhysicalExpr>>,
    /// Set if this reads no column.
    pub constant: Option<ScalarValue>,
    pub collation: Derived,
    /// The most bytes of constants that one of its operations takes.
    pub constant_bytes: usize,
    depth: usize,
    operations: usize,
}

impl Term {
    pub fn literal(ty: Type, value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let expr = Arc::new(Literal::new(value.clone()));
        Self {
            ty,
            expr,
            reads: BTreeSet::new(),
            column: None,
            collation: Derived::None,
            constant_bytes: value.size() - size_of::<ScalarValue>(),
            constant: Some(value),
            depth: 0,
            operations: 1,
        }
    }

    pub fn null(ty: Type) -> Result<Self, Fault> {
        Ok(Self::literal(ty, ScalarValue::try_from(ty.layout()).map_err(internal)?))
    }

    pub fn column(index: usize, column: ColumnType, kind: TextKind) -> Self {
        let ty = Type::of(column, kind);
        let raw: Arc<dyn PhysicalExpr> =
            Arc::new(expressions::Column::new(&format!("column {index}"), index));
        let layout = ty.layout();
        let expr = if layout == column.arrow() {
            raw.clone()
        } else {
            kernel_expr(vec![raw.clone()], ty.layout(), move |a| cells::load(&a[0], &layout))
        };
        Self {
            ty,
            expr,
            reads: [index].into(),
            column: Some(raw).filter(|_| ty.in_lake() == column),
            constant: None,
            collation: Derived::None,
            constant_bytes: 0,
            depth: 1,
            operations: 1,
        }
    }

    /// Wraps `expr`, which is made of `operands`. If they are constant, it is evaluated now.
    pub fn over(ty: Type, operands: &[Self], expr: Arc<dyn PhysicalExpr>) -> Result<Self, Fault> {
        let reads: BTreeSet<usize> = operands.iter().flat_map(|term| &term.reads).copied().collect();
        let collation = Self::collation_of(operands);
        let own: usize =
            operands.iter().filter(|term| term.constant.is_some()).map(|term| term.constant_bytes).sum();
        budget::spend(own).map_err(|_| constants_too_large())?;
        if reads.is_empty() {
            return Ok(Self::literal(ty, fold(expr.as_ref())?).collated(collation));
        }
        let constant_bytes = operands.iter().map(|term| term.constant_bytes).fold(own, usize::max);
        let depth = 1 + operands.iter().map(|term| term.depth).max().unwrap_or(0);
        let operations = 1 + operands.iter().map(|term| term.operations).sum::<usize>();
        if depth > MAX_DEPTH || operations > MAX_OPERATIONS {
            return Err(too_complex());
        }
        let term = Self {
            ty,
            expr,
            reads,
            column: None,
            constant: None,
            collation: Derived::None,
            constant_bytes,
            depth,
            operations,
        };
        Ok(term.collated(collation))
    }

    pub fn collation_of(terms: &[Self]) -> Derived {
        terms.iter().fold(Derived::None, |derived, term| derived.with(&term.collation))
    }

    /// Only text keeps a collation.
    pub fn collated(self, collation: Derived) -> Self {
        Self { collation: if self.ty.is_collatable() { collation } else { Derived::None }, ..self }
    }

    /// The result of a kernel, which gets one array for each operand.
    pub fn apply(
        ty: Type,
        operands: &[Self],
        kernel: impl Fn(&[ArrayRef]) -> Outcome<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let types: Vec<Type> = operands.iter().map(|term| term.ty).collect();
        Self::apply_to_infinite(ty, operands, move |a| infinity::guard(&types, ty, a, &kernel))
    }

    /// The same, for a kernel that knows infinite dates and timestamps.
    pub fn apply_to_infinite(
        ty: Type,
        operands: &[Self],
        kernel: impl Fn(&[ArrayRef]) -> Outcome<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let expr = kernel_expr(operands.iter().map(|term| term.expr.clone()).collect(), ty.layout(), kernel);
        Self::over(ty, operands, expr)
    }

    /// The same values under another type of the same layout.
    pub fn retyped(self, ty: Type) -> Self {
        let collation = self.collation.clone();
        Self { ty, column: self.column.filter(|_| ty.in_lake() == self.ty.in_lake()), ..self }
            .collated(collation)
    }

    /// A bare column that lands as a string, as that string.
    pub fn as_landed_text(&self) -> Option<Self> {
        let expr = self.column.clone().filter(|_| self.ty.in_lake() == Scalar::String.into())?;
        Some(Self { ty: Type::Text, expr, ..self.clone() })
    }

    /// For the few operations to which the padding of a `char(n)` counts.
    pub fn with_padding(self) -> Self {
        if self.ty == Type::Padded { self.retyped(Type::Text) } else { self }
    }

    pub fn is_null(&self) -> bool {
        self.constant.as_ref().is_some_and(ScalarValue::is_null)
    }

    /// The value of an argument that has to be the same text for every row.
    pub fn constant_text(&self, what: &str) -> Result<&str, Fault> {
        match &self.constant {
            Some(ScalarValue::Utf8(Some(text))) => Ok(text),
            _ => Err(refuse(format!("{what} is not a constant text"), "write it as a quoted literal")),
        }
    }

    /// The expression that gives this term as the lake holds it.
    pub fn stored(self) -> Result<Arc<dyn PhysicalExpr>, Fault> {
        let ty = self.ty.in_lake();
        if let Some(column) = self.column {
            return Ok(column);
        }
        let term = if ty == Scalar::String.into() { cast::printed(self)? } else { self };
        let stored = ty.arrow();
        if stored == term.ty.layout() {
            return Ok(term.expr);
        }
        Ok(kernel_expr(vec![term.expr], ty.arrow(), move |a| cells::store(&a[0], &stored)))
    }
}

pub fn too_complex() -> Fault {
    refuse(
        format!(
            "an expression nests more than {MAX_DEPTH} deep or takes more than {MAX_OPERATIONS} operations"
        ),
        "simplify it: use IN for a chain of ORs, and concat() for a chain of ||",
    )
}

fn constants_too_large() -> Fault {
    refuse(format!("its constants take more than the limit of {} MiB", budget::BYTES >> 20), "shorten them")
}

fn fold(expr: &dyn PhysicalExpr) -> Result<ScalarValue, Fault> {
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let row =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options).map_err(internal)?;
    let value = expr.evaluate(&row).and_then(|value| ScalarValue::try_from_array(&value.into_array(1)?, 0));
    value.map_err(|error| match evaluate::cause(&error).as_str() {
        budget::EXCEEDED => constants_too_large(),
        cause => refuse(format!("a constant is wrong: {cause}"), "correct it"),
    })
}

fn kernel_expr(
    operands: Vec<Arc<dyn PhysicalExpr>>,
    result: DataType,
    kernel: impl Fn(&[ArrayRef]) -> Outcome<ArrayRef> + Send + Sync + 'static,
) -> Arc<dyn PhysicalExpr> {
    let run = move |values: &[ColumnarValue]| {
        let array = kernel(&ColumnarValue::values_to_arrays(values)?)
            .and_then(|array| budget::spend(budget::size(&array)).map(|()| array))
            .map_err(|cause| DataFusionError::External(Box::new(RowError(cause))))?;
        if values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_))) {
            return ScalarValue::try_from_array(&array, 0).map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(array))
    };
    let function = create_udf("kernel", Vec::new(), result.clone(), Volatility::Immutable, Arc::new(run));
    let field = Arc::new(Field::new("kernel", result, true));
    Arc::new(ScalarFunctionExpr::new("kernel", Arc::new(function), operands, field, OPTIONS.clone()))
}

//! From SQL's syntax to typed terms. Whatever is not listed here is refused.

use std::cell::Cell;
use std::sync::Arc;

use datafusion_sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArguments, Interval, ObjectName, Subscript, TrimWhereField, UnaryOperator,
    Value,
};
use tailrace_change::{Column, Fault, TableName, TextKind};
use tailrace_crds::quote_ident;

use crate::collation::{Collation, Collations, Derived};
use crate::functions::{self, call};
use crate::statement::{Statement, fold};
use crate::term::{MAX_DEPTH, Term, too_complex};
use crate::types::Type;
use crate::{beyond_one_row, cast, logic, operators, refuse, unsupported};

pub struct Scope<'a> {
    columns: &'a [Column],
    kinds: &'a [TextKind],
    collations: &'a [Collation],
    database: Arc<Collation>,
    /// What may stand before a column's name.
    qualifiers: Vec<Vec<String>>,
    depth: Cell<usize>,
}

/// The name of an output without AS: that of its column, through any cast.
pub fn own_name(expr: &Expr) -> Result<String, Fault> {
    match expr {
        Expr::Identifier(name) => Ok(fold(name)),
        Expr::CompoundIdentifier(parts) if !parts.is_empty() => Ok(fold(&parts[parts.len() - 1])),
        Expr::Nested(expr) | Expr::Cast { expr, .. } | Expr::Collate { expr, .. } => own_name(expr),
        _ => Err(refuse(format!("the expression {} has no name", excerpt(expr)), "add AS and a column name")),
    }
}

fn excerpt(expr: &Expr) -> String {
    expr.to_string().chars().take(80).collect()
}

impl<'a> Scope<'a> {
    pub fn new(
        table: &TableName,
        columns: &'a [Column],
        kinds: &'a [TextKind],
        collations: &'a Collations,
        statement: &Statement,
    ) -> Result<Self, Fault> {
        let mut qualifiers = vec![
            vec![],
            vec!["dual".into()],
            vec![table.name.clone()],
            vec![table.schema.clone(), table.name.clone()],
        ];
        if !qualifiers.contains(&statement.from) {
            return Err(refuse(
                format!("it reads FROM {}, which is not this table", statement.from.join(".")),
                format!("write FROM dual or FROM {table}"),
            ));
        }
        qualifiers.extend(statement.alias.clone().map(|alias| vec![alias]));
        let database = Arc::new(collations.database.clone());
        Ok(Self {
            columns,
            kinds,
            collations: &collations.columns,
            database,
            qualifiers,
            depth: Cell::new(0),
        })
    }

    pub fn except(&self, qualifier: &[String], except: &[String]) -> Result<Vec<usize>, Fault> {
        self.check_qualifier(qualifier)?;
        except.iter().map(|name| self.find(name)).collect()
    }

    fn check_qualifier(&self, qualifier: &[String]) -> Result<(), Fault> {
        if self.qualifiers.iter().any(|known| known == qualifier) {
            return Ok(());
        }
        Err(refuse(format!("{} is not this table", qualifier.join(".")), "write the column's name alone"))
    }

    fn find(&self, name: &str) -> Result<usize, Fault> {
        if let Some(index) = self.columns.iter().position(|column| column.name == name) {
            return Ok(index);
        }
        // Only these are written without parentheses.
        if ["current_", "local", "session_"].iter().any(|start| name.starts_with(start)) {
            functions::refuse_unstable(name)?;
        }
        let names = self.columns.iter().map(|column| column.name.as_str());
        let fix = match names.clone().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => format!("write it as {}", quote_ident(known)),
            None => format!("use one of: {}", names.collect::<Vec<_>>().join(", ")),
        };
        Err(refuse(format!("there is no column {name}"), fix))
    }

    fn column(&self, qualifier: &[String], name: &str) -> Result<Term, Fault> {
        self.check_qualifier(qualifier)?;
        Ok(self.column_at(self.find(name)?))
    }

    pub fn column_at(&self, index: usize) -> Term {
        let term =
            Term::column(index, self.columns[index].ty, self.kinds.get(index).copied().unwrap_or_default());
        let own = self.collations.get(index).filter(|own| **own != *self.database);
        term.collated(own.map_or(Derived::None, |own| Derived::Column(Arc::new(own.clone()))))
    }

    pub fn bind(&self, expr: &Expr) -> Result<Term, Fault> {
        if self.depth.replace(self.depth.get() + 1) > MAX_DEPTH {
            return Err(too_complex());
        }
        let term = self.term(expr);
        self.depth.set(self.depth.get() - 1);
        // A number has it too, for when it is turned into text.
        let mut term = term?;
        term.collation = Derived::Database(self.database.clone()).with(&term.collation);
        Ok(term)
    }

    fn collate(&self, term: Term, name: &ObjectName) -> Result<Term, Fault> {
        if !term.ty.is_collatable() {
            return Err(refuse(
                format!("{} has no collation", term.ty),
                "CAST it to text, or remove the COLLATE",
            ));
        }
        let collation = match unqualified(name).as_str() {
            "default" => self.database.clone(),
            name => Arc::new(Collation::named(name)?),
        };
        Ok(term.collated(Derived::Explicit(collation)))
    }

    fn bind_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Term>, Fault> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn term(&self, expr: &Expr) -> Result<Term, Fault> {
        match expr {
            Expr::Identifier(name) => self.column(&[], &fold(name)),
            Expr::CompoundIdentifier(parts) => {
                let mut parts: Vec<String> = parts.iter().map(fold).collect();
                let name = parts.pop().unwrap_or_default();
                self.column(&parts, &name)
            }
            Expr::Nested(inner) => self.bind(inner),
            Expr::Collate { expr, collation } => self.collate(self.bind(expr)?, collation),
            Expr::Value(value) => literal(&value.value),
            Expr::TypedString(typed) => {
                cast::to_named(literal(&typed.value.value)?, &typed.data_type.to_string())
            }
            Expr::Interval(interval) => self.interval(interval),
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                array: false,
                format: None,
            } => cast::to_named(self.bind(expr)?, &data_type.to_string()),
            Expr::UnaryOp { op, expr } => match (op, expr.as_ref()) {
                // The smallest integer has no positive twin to negate.
                (UnaryOperator::Minus, Expr::Value(value)) if matches!(value.value, Value::Number(..)) => {
                    cast::number_literal(&format!("-{value}"))
                }
                (UnaryOperator::Minus, _) => operators::negate(self.bind(expr)?),
                (UnaryOperator::Plus, _) => operators::negate(operators::negate(self.bind(expr)?)?),
                (UnaryOperator::Not, _) => logic::not_if(true, self.bind(expr)?),
                _ => Err(unsupported(format!("the operator {op}"))),
            },
            Expr::BinaryOp { left, op, right } => operators::binary(self.bind(left)?, op, self.bind(right)?),
            Expr::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.bind(operand)).transpose()?;
                let mut branches = Vec::new();
                for branch in conditions {
                    let mut when = self.bind(&branch.condition)?;
                    if let Some(operand) = &operand {
                        when = operators::binary(operand.clone(), &BinaryOperator::Eq, when)?;
                    }
                    branches.push((when, self.bind(&branch.result)?));
                }
                let otherwise = else_result.as_ref().map_or(Term::null(Type::Unknown), |e| self.bind(e))?;
                logic::case(branches, otherwise, "CASE")
            }
            Expr::Function(function) => self.function(function),
            _ => self.predicate(expr),
        }
    }

    fn predicate(&self, expr: &Expr) -> Result<Term, Fault> {
        use BinaryOperator::{And, Eq, GtEq, LtEq, Or};
        let is = |inner: &Expr, wanted: bool, negated: bool| {
            let condition = logic::condition(self.bind(inner)?, "IS TRUE or IS FALSE")?;
            logic::not_if(!negated, logic::distinct(condition, Term::literal(Type::Boolean, wanted))?)
        };
        match expr {
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => logic::is_null(self.bind(inner)?),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => {
                logic::not_if(true, logic::is_null(self.bind(inner)?)?)
            }
            Expr::IsTrue(inner) => is(inner, true, false),
            Expr::IsNotTrue(inner) => is(inner, true, true),
            Expr::IsFalse(inner) => is(inner, false, false),
            Expr::IsNotFalse(inner) => is(inner, false, true),
            Expr::IsDistinctFrom(a, b) => logic::distinct(self.bind(a)?, self.bind(b)?),
            Expr::IsNotDistinctFrom(a, b) => {
                logic::not_if(true, logic::distinct(self.bind(a)?, self.bind(b)?)?)
            }
            Expr::InList { expr, list, negated } => {
                let (needle, list) = (self.bind(expr)?, self.bind_all(list)?);
                let matches = list.into_iter().map(|item| operators::binary(needle.clone(), &Eq, item));
                let matches = matches.collect::<Result<Vec<_>, _>>()?;
                logic::not_if(*negated, logic::balanced(&matches, &|a, b| operators::binary(a, &Or, b))?)
            }
            Expr::Between { expr, negated, low, high } => {
                let value = self.bind(expr)?;
                let above = operators::binary(value.clone(), &GtEq, self.bind(low)?)?;
                let below = operators::binary(value, &LtEq, self.bind(high)?)?;
                logic::not_if(*negated, operators::binary(above, &And, below)?)
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char: None }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char: None } => {
                let any_case = matches!(expr, Expr::ILike { .. });
                logic::not_if(*negated, functions::like(self.bind(text)?, self.bind(pattern)?, any_case)?)
            }
            Expr::AnyOp { left, compare_op: Eq, right, .. } => {
                functions::is_among(self.bind(left)?, self.bind(right)?)
            }
            _ => self.keyword_function(expr),
        }
    }

    /// The functions that have a syntax of their own.
    fn keyword_function(&self, expr: &Expr) -> Result<Term, Fault> {
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match expr {
            Expr::Ceil { expr, field } if *field == PLAIN => call("ceil", vec![self.bind(expr)?]),
            Expr::Floor { expr, field } if *field == PLAIN => call("floor", vec![self.bind(expr)?]),
            Expr::Position { expr, r#in } => call("strpos", vec![self.bind(r#in)?, self.bind(expr)?]),
            Expr::Extract { field, expr, .. } => {
                let field = Term::literal(Type::Text, field.to_string().trim_matches('\''));
                call("extract", vec![field, self.bind(expr)?])
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                call("timezone", vec![self.bind(time_zone)?, self.bind(timestamp)?])
            }
            Expr::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let start =
                    substring_from.as_ref().map_or(Ok(Term::literal(Type::Int, 1_i64)), |e| self.bind(e))?;
                let arguments = [vec![self.bind(expr)?, start], self.bind_all(substring_for.as_deref())?];
                call(if *shorthand { "substr" } else { "substring" }, arguments.concat())
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                call(name, self.bind_all([expr.as_ref()].into_iter().chain(characters))?)
            }
            Expr::CompoundFieldAccess { root, access_chain } => match access_chain.as_slice() {
                [AccessExpr::Subscript(Subscript::Index { index })] => {
                    functions::element(self.bind(root)?, self.bind(index)?)
                }
                _ => Err(unsupported(excerpt(expr))),
            },
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                Err(beyond_one_row("a subquery"))
            }
            _ => Err(unsupported(excerpt(expr))),
        }
    }

    fn interval(&self, interval: &Interval) -> Result<Term, Fault> {
        let value = self.bind(&interval.value)?;
        let text = value.constant_text("an interval")?;
        let text = match (&interval.leading_field, &interval.last_field, interval.leading_precision) {
            (None, None, None) => text.to_owned(),
            (Some(unit), None, None) if text.parse::<i64>().is_ok() => format!("{text} {unit}"),
            _ => return Err(unsupported(interval)),
        };
        cast::cast(Term::literal(Type::Text, text), Type::Interval)
    }

    fn function(&self, function: &Function) -> Result<Term, Fault> {
        let name = &unqualified(&function.name);
        if function.over.is_some() {
            return Err(beyond_one_row(format!("the window function {name}()")));
        }
        functions::refuse_unstable(name)?;
        functions::refuse_aggregate(name)?;
        let malformed = || unsupported(format!("this form of {name}()"));
        let FunctionArguments::List(list) = &function.args else { return Err(malformed()) };
        let decorated = function.filter.is_some() || function.null_treatment.is_some();
        if decorated
            || !function.within_group.is_empty()
            || list.duplicate_treatment.is_some()
            || !list.clauses.is_empty()
        {
            return Err(malformed());
        }
        let arguments = list.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.bind(expr),
            _ => Err(malformed()),
        });
        call(name, arguments.collect::<Result<_, _>>()?)
    }
}

fn unqualified(name: &ObjectName) -> String {
    let name = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()).map(fold)).join(".");
    name.strip_prefix("pg_catalog.").unwrap_or(&name).into()
}

fn literal(value: &Value) -> Result<Term, Fault> {
    match value {
        Value::Null => Term::null(Type::Unknown),
        Value::Boolean(value) => Ok(Term::literal(Type::Boolean, *value)),
        Value::Number(text, _) => cast::number_literal(text),
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text) => Ok(Term::literal(Type::Unknown, text.as_str())),
        Value::DollarQuotedString(text) => Ok(Term::literal(Type::Unknown, text.value.as_str())),
        _ => Err(unsupported(format!("the literal {value}"))),
    }
}

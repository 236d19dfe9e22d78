//! The parser's PostgreSQL dialect, with its precedence corrected and a bound on its backtracking.

use std::any::TypeId;
use std::cell::Cell;

use datafusion_sql::sqlparser::ast::{Expr, UnaryOperator};
use datafusion_sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion_sql::sqlparser::keywords::Keyword::{self, COLLATE, DISTINCT, FROM, IS, NOT};
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::Token;

const BASE: PostgreSqlDialect = PostgreSqlDialect {};
/// After a syntax error the parser tries each enclosing call again, which doubles the work at every level.
const MAX_OPERANDS_READ: u32 = 100_000;

type Parsed = Option<Result<Expr, ParserError>>;

/// For parsing only: tokens come from the base dialect.
#[derive(Debug, Default)]
pub struct Postgres {
    operands_read: Cell<u32>,
}

macro_rules! as_in_base {
    ($($method:ident($($argument:ident: $ty:ty)?) -> $result:ty;)*) => {
        $(fn $method(&self $(, $argument: $ty)?) -> $result { BASE.$method($($argument)?) })*
    };
}

impl Dialect for Postgres {
    as_in_base! {
        dialect() -> TypeId;
        is_identifier_start(character: char) -> bool;
        is_identifier_part(character: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;
        prec_value(precedence: Precedence) -> u8;
        allow_extract_custom() -> bool;
        allow_extract_single_quotes() -> bool;
        supports_array_typedef_with_brackets() -> bool;
        supports_comma_separated_trim() -> bool;
        supports_filter_during_aggregation() -> bool;
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::{ExclamationMarkTilde, ExclamationMarkTildeAsterisk, Tilde, TildeAsterisk};
        match parser.peek_token_ref().token {
            Tilde | TildeAsterisk | ExclamationMarkTilde | ExclamationMarkTildeAsterisk => {
                Some(Ok(self.prec_value(Precedence::PgOther)))
            }
            _ => BASE.get_next_precedence(parser),
        }
    }

    /// A sign binds more tightly than `^`, so `-2 ^ 2` is 4.
    fn parse_prefix(&self, parser: &mut Parser) -> Parsed {
        if self.operands_read.replace(self.operands_read.get() + 1) > MAX_OPERANDS_READ {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        let signs = [(Token::Minus, UnaryOperator::Minus), (Token::Plus, UnaryOperator::Plus)];
        let (_, op) = signs.into_iter().find(|(sign, _)| parser.consume_token(sign))?;
        let operand = parser.parse_subexpr(self.prec_value(Precedence::AtTz));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    /// The operand of IS DISTINCT FROM ends at AND or OR, and COLLATE may follow a cast.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Parsed {
        if parser.parse_keyword(COLLATE) {
            let name = parser.parse_object_name(false);
            return Some(name.map(|collation| Expr::Collate { expr: Box::new(left.clone()), collation }));
        }
        let test = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| test(Box::new(left.clone()), Box::new(right))))
    }
}

//! The shape of a transform: `SELECT items [FROM name [alias]] [WHERE condition]`, and nothing else.

use datafusion_sql::sqlparser::ast::{Expr, Ident};
use datafusion_sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion_sql::sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tailrace_change::Fault;

use crate::dialect::Postgres;
use crate::term::too_complex;
use crate::{beyond_one_row, refuse};

const MAX_BYTES: usize = 64 << 10;
/// Far above what any expression of the deepest allowed nesting needs.
const MAX_CHAIN: usize = 2000;
const SHAPE: &str = "write one statement of the form SELECT columns FROM dual [WHERE condition]";

pub enum Item {
    All { qualifier: Vec<String>, except: Vec<String> },
    One { expr: Box<Expr>, alias: Option<String> },
}

/// Its names are folded.
pub struct Statement {
    pub items: Vec<Item>,
    /// Empty without FROM.
    pub from: Vec<String>,
    pub alias: Option<String>,
    pub filter: Option<Expr>,
}

/// A name as PostgreSQL reads it: in lower case unless it is quoted.
pub fn fold(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

impl Statement {
    pub fn parse(sql: &str) -> Result<Self, Fault> {
        if sql.len() > MAX_BYTES {
            return Err(refuse(format!("it is longer than {MAX_BYTES} bytes"), "shorten it"));
        }
        let dialect = Postgres::default();
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location();
        let tokens = tokens.map_err(|error| syntax_fault(error.into()))?;
        let tokens = significant(tokens);
        refuse_subqueries(&tokens)?;
        refuse_long_chains(&tokens)?;
        let mut parser = Parser::new(&dialect).with_tokens_with_locations(tokens);
        parser.expect_keyword(Keyword::SELECT).map_err(syntax_fault)?;
        if parser.parse_keyword(Keyword::DISTINCT) {
            return Err(beyond_one_row("DISTINCT"));
        }
        let statement = Self::clauses(&mut parser).map_err(syntax_fault)?;
        while parser.consume_token(&Token::SemiColon) {}
        refuse_rest(&mut parser)?;
        Ok(statement)
    }

    fn clauses(parser: &mut Parser) -> Result<Self, ParserError> {
        let items = parser.parse_comma_separated(item)?;
        let (mut from, mut alias) = (Vec::new(), None);
        if parser.parse_keyword(Keyword::FROM) {
            from.push(name(parser)?);
            while parser.consume_token(&Token::Period) {
                from.push(name(parser)?);
            }
            alias = parser.parse_optional_alias(RESERVED_FOR_TABLE_ALIAS)?.as_ref().map(fold);
        }
        let filter = parser.parse_keyword(Keyword::WHERE).then(|| parser.parse_expr()).transpose()?;
        Ok(Self { items, from, alias, filter })
    }
}

fn name(parser: &mut Parser) -> Result<String, ParserError> {
    parser.parse_identifier().map(|name| fold(&name))
}

fn item(parser: &mut Parser) -> Result<Item, ParserError> {
    let ahead = |index: usize| &parser.peek_nth_token_ref(index).token;
    let is_qualifier =
        |&part: &usize| matches!(ahead(2 * part), Token::Word(_)) && *ahead(2 * part + 1) == Token::Period;
    let parts = (0..2).take_while(is_qualifier).count();
    if *ahead(2 * parts) != Token::Mul {
        if parser.peek_keyword(Keyword::FROM) {
            return parser.expected("a column", parser.peek_token());
        }
        let expr = Box::new(parser.parse_expr()?);
        let alias = parser.parse_optional_alias(RESERVED_FOR_COLUMN_ALIAS)?.as_ref().map(fold);
        if alias.as_deref() == Some("") {
            return parser.expected("a name that is not empty", parser.peek_token());
        }
        return Ok(Item::One { expr, alias });
    }
    let mut qualifier = Vec::new();
    while !parser.consume_token(&Token::Mul) {
        qualifier.push(name(parser)?);
        parser.expect_token(&Token::Period)?;
    }
    let mut except = Vec::new();
    if parser.parse_one_of_keywords(&[Keyword::EXCEPT, Keyword::EXCLUDE]).is_some() {
        if parser.consume_token(&Token::LParen) {
            except = parser.parse_comma_separated(name)?;
            parser.expect_token(&Token::RParen)?;
        } else {
            except.push(name(parser)?);
        }
    }
    Ok(Item::All { qualifier, except })
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword }
}

/// Drops white space, and the FROM of `trim(leading from x)`, which the parser knows only without it.
fn significant(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut kept: Vec<TokenWithSpan> = Vec::new();
    for token in tokens {
        let after_side = matches!(&kept[..], [.., open, side] if open.token == Token::LParen
            && matches!(keyword(side), Keyword::LEADING | Keyword::TRAILING | Keyword::BOTH));
        if !(after_side && keyword(&token) == Keyword::FROM) {
            kept.push(token);
        }
    }
    kept
}

fn refuse_subqueries(tokens: &[TokenWithSpan]) -> Result<(), Fault> {
    let opens_one =
        |pair: &[TokenWithSpan]| pair[0].token == Token::LParen && keyword(&pair[1]) == Keyword::SELECT;
    if tokens.windows(2).any(opens_one) { Err(beyond_one_row("a subquery")) } else { Ok(()) }
}

/// The parser makes a level of its tree for each `+ n`, `::int` or `[]` of a chain, and does not count those. Printing,
/// copying or dropping such a tree would overflow the stack, so its height is bounded beforehand, by counting tokens.
fn refuse_long_chains(tokens: &[TokenWithSpan]) -> Result<(), Fault> {
    /// The tokens within parentheses, or within a CASE.
    #[derive(Default)]
    struct Level {
        is_case: bool,
        /// Of the item that is being read: its tokens, and the height of the highest level within it.
        chain: usize,
        inner: usize,
        height: usize,
    }
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for token in tokens {
        let word = keyword(token);
        if token.token == Token::LParen || word == Keyword::CASE {
            let inner = Level { is_case: word == Keyword::CASE, ..Level::default() };
            outer.push(std::mem::replace(&mut level, inner));
        } else if token.token == Token::Comma || (level.is_case && word == Keyword::WHEN) {
            (level.chain, level.inner) = (0, 0);
        } else if (token.token == Token::RParen || (level.is_case && word == Keyword::END))
            && let Some(around) = outer.pop()
        {
            level = Level { inner: around.inner.max(level.height), ..around };
        }
        level.chain += 1;
        level.height = level.height.max(level.chain + level.inner);
        if level.height + outer.len() > MAX_CHAIN {
            return Err(too_complex());
        }
    }
    Ok(())
}

fn refuse_rest(parser: &mut Parser) -> Result<(), Fault> {
    use Keyword::*;
    let next = parser.next_token();
    let keyword = match &next.token {
        Token::EOF => return Ok(()),
        Token::Comma => JOIN,
        _ => keyword(&next),
    };
    Err(match keyword {
        JOIN | INNER | LEFT | RIGHT | FULL | CROSS | NATURAL => beyond_one_row("a join"),
        GROUP | ORDER => beyond_one_row(format!("{keyword:?} BY")),
        HAVING | WINDOW | LIMIT | OFFSET | FETCH | UNION | INTERSECT | EXCEPT => {
            beyond_one_row(format!("{keyword:?}"))
        }
        _ => refuse(format!("syntax error: unexpected {}{}", next.token, next.span.start), SHAPE),
    })
}

fn syntax_fault(error: ParserError) -> Fault {
    match error {
        ParserError::RecursionLimitExceeded => too_complex(),
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
            refuse(format!("syntax error: {cause}"), SHAPE)
        }
    }
}

//! LIKE and regular expressions.

mod search;
mod syntax;

use std::sync::Arc;

use datafusion_physical_expr::expressions::LikeExpr;
use tailrace_change::Fault;

use self::search::Search;
use self::syntax::Node;
use super::{Call, Found};
use crate::cells::{Outcome, map, texts};
use crate::term::Term;
use crate::types::Type::{Boolean, Text};
use crate::{budget, unsupported};

pub fn like(text: Term, pattern: Term, any_case: bool) -> Result<Term, Fault> {
    let call = Call { name: "like", arguments: vec![text.with_padding(), pattern] };
    let mut both = call.typed(&[Text, Text])?;
    call.collation().require_exact("LIKE")?;
    if any_case {
        let letters = call.collation().letters("ILIKE", |_| true)?;
        both = both.into_iter().map(|term| super::text::lower(term, letters)).collect::<Result<_, _>>()?;
    }
    Term::over(
        Boolean,
        &both,
        Arc::new(LikeExpr::new(false, false, both[0].expr.clone(), both[1].expr.clone())),
    )
}

pub fn call(call: &Call) -> Found {
    match call.name {
        "regexp_like" => {
            let arguments = call.typed_from(2, &[Text; 3])?;
            let regex = search::finder(&parse(call, &arguments[1], flags(arguments.get(2))?)?)?;
            Term::apply(Boolean, &arguments[..1], move |a| map(texts(&a[0]), |x| Ok(regex.is_match(x))))
        }
        "regexp_replace" => {
            let arguments = call.typed_from(3, &[Text; 4])?;
            let flags = flags(arguments.get(3))?;
            let template = template(arguments[2].constant_text("the replacement")?);
            let wanted = Vec::from_iter(template.iter().filter_map(|(_, group)| *group));
            let (search, all) =
                (Search::new(&parse(call, &arguments[1], flags)?, &wanted)?, flags.contains('g'));
            Term::apply(Text, &arguments[..1], move |a| {
                map(texts(&a[0]), |x| replace(x, &search, &template, all))
            })
        }
        _ => return Ok(None),
    }
    .map(Some)
}

/// `substring(text from pattern)`: the first group if there is one, and else the match.
pub fn first_match(call: &Call) -> Result<Term, Fault> {
    let arguments = call.typed(&[Text, Text])?;
    let pattern = parse(call, &arguments[1], "")?;
    let group = usize::from(!pattern.groups.is_empty());
    let search = Search::new(&pattern, &[group])?;
    Term::apply(Text, &arguments[..1], move |a| {
        map(texts(&a[0]), |x| Ok(search.find(x, 0)?.and_then(|groups| x.get(groups[group].clone()?))))
    })
}

fn flags(argument: Option<&Term>) -> Result<&str, Fault> {
    let flags = argument.map_or(Ok(""), |flags| flags.constant_text("the flags argument"))?;
    match flags.chars().find(|flag| !"gi".contains(*flag)) {
        Some(flag) => Err(unsupported(format!("the regular expression flag {flag}"))),
        None => Ok(flags),
    }
}

fn parse(call: &Call, pattern: &Term, flags: &str) -> Result<Node, Fault> {
    call.collation().require_exact("a regular expression")?;
    syntax::parse(pattern.constant_text("the regular expression")?, flags.contains('i'), &call.collation())
}

/// Pieces of text, each followed by the group that `\1` or `\&` names.
type Template = Vec<(String, Option<usize>)>;

fn template(replacement: &str) -> Template {
    let (mut template, mut text) = (Vec::new(), String::new());
    let mut rest = replacement.chars().peekable();
    while let Some(character) = rest.next() {
        match rest.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => text.push(character),
            Some(group) => {
                template.push((std::mem::take(&mut text), Some(group.to_digit(10).unwrap_or(0) as usize)))
            }
        }
    }
    template.push((text, None));
    template
}

fn replace(text: &str, search: &Search, template: &Template, all: bool) -> Outcome<String> {
    let (mut result, mut copied, mut from) = (String::new(), 0, Some(0));
    while let Some(start) = from
        && let Some(groups) = search.find(text, start)?
        && let Some(whole) = groups[0].clone()
    {
        result += &text[copied..whole.start];
        for (literal, group) in template {
            result += literal;
            result += group.and_then(|group| text.get(groups[group].clone()?)).unwrap_or_default();
            budget::afford(result.len())?;
        }
        copied = whole.end;
        let step = if whole.is_empty() { text[copied..].chars().next().map(char::len_utf8) } else { Some(0) };
        from = step.map(|step| copied + step).filter(|_| all);
    }
    Ok(result + &text[copied..])
}

//! LIKE and regular expressions.

use std::sync::Arc;

use datafusion_physical_expr::expressions::LikeExpr;
use regex::{Regex, RegexBuilder};
use tailrace_change::Fault;

use super::{Call, Found};
use crate::cells::{map, texts};
use crate::term::Term;
use crate::types::Type::{Boolean, Text};
use crate::{refuse, unsupported};

pub fn like(text: Term, pattern: Term, any_case: bool) -> Result<Term, Fault> {
    let both = Call { name: "like", arguments: vec![text.with_padding(), pattern] }.typed(&[Text, Text])?;
    Term::over(
        Boolean,
        &both,
        Arc::new(LikeExpr::new(false, any_case, both[0].expr.clone(), both[1].expr.clone())),
    )
}

pub fn call(call: &Call) -> Found {
    match call.name {
        "regexp_like" => {
            let arguments = call.typed_from(2, &[Text; 3])?;
            let regex = compile(&arguments[1], flags(arguments.get(2))?)?;
            Term::apply(Boolean, &arguments[..1], move |a| map(texts(&a[0]), |x| Ok(regex.is_match(x))))
        }
        "regexp_replace" => {
            let arguments = call.typed_from(3, &[Text; 4])?;
            let flags = flags(arguments.get(3))?;
            let (regex, limit) = (compile(&arguments[1], flags)?, usize::from(!flags.contains('g')));
            let template = template(arguments[2].constant_text("the replacement")?);
            Term::apply(Text, &arguments[..1], move |a| {
                map(texts(&a[0]), |x| Ok(regex.replacen(x, limit, &template).into_owned()))
            })
        }
        _ => return Ok(None),
    }
    .map(Some)
}

/// `substring(text from pattern)`: the first group if there is one, and else the match.
pub fn first_match(call: &Call) -> Result<Term, Fault> {
    let arguments = call.typed(&[Text, Text])?;
    let regex = compile(&arguments[1], "")?;
    let group = usize::from(regex.captures_len() > 1);
    Term::apply(Text, &arguments[..1], move |a| {
        map(texts(&a[0]), |x| {
            Ok(regex.captures(x).and_then(|found| found.get(group)).map(|part| part.as_str()))
        })
    })
}

fn flags(argument: Option<&Term>) -> Result<&str, Fault> {
    let flags = argument.map_or(Ok(""), |flags| flags.constant_text("the flags argument"))?;
    match flags.chars().find(|flag| !"gi".contains(*flag)) {
        Some(flag) => Err(unsupported(format!("the regular expression flag {flag}"))),
        None => Ok(flags),
    }
}

fn compile(pattern: &Term, flags: &str) -> Result<Regex, Fault> {
    let pattern = pattern.constant_text("the regular expression")?;
    // Each of these is valid in both dialects, and means something else in each.
    let unescaped = pattern.replace(r"\\", "");
    if let Some(escape) =
        [r"\b", r"\B", r"\<", r"\>", "[[:<:]]", "[[:>:]]"].iter().find(|e| unescaped.contains(**e))
    {
        return Err(unsupported(format!("{escape} in a regular expression")));
    }
    let mut builder = RegexBuilder::new(pattern);
    builder.dot_matches_new_line(true).case_insensitive(flags.contains('i')).build().map_err(|error| {
        let cause = error.to_string();
        refuse(
            format!("a regular expression is not valid: {}", cause.lines().last().unwrap_or_default()),
            "correct it; back references and look-around are not supported",
        )
    })
}

/// Rewrites PostgreSQL's `\1` and `\&` as `${1}` and `${0}`.
fn template(replacement: &str) -> String {
    let mut template = String::new();
    let mut rest = replacement.chars().peekable();
    while let Some(character) = rest.next() {
        match (character, rest.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\'))) {
            (_, Some('&')) => template.push_str("${0}"),
            (_, Some(group @ '1'..='9')) => template.push_str(&format!("${{{group}}}")),
            ('$', _) => template.push_str("$$"),
            _ => template.push(character),
        }
    }
    template
}

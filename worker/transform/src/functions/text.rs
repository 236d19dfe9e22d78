//! Functions of text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::OffsetBuffer;
use datafusion_functions::{string, unicode};
use tailrace_change::Fault;

use super::{Call, Found, library};
use crate::budget;
use crate::cast::{cast, printed};
use crate::cells::{Cell, Outcome, TOO_LONG, longs, map, pairs, texts};
use crate::letters::Letters;
use crate::term::Term;
use crate::types::Type::{Boolean, Int, Padded, Text};

/// The longest result of repeat, lpad and rpad, whose length a row's value may set.
const MAX_GENERATED: i64 = 1 << 16;
const GENERATED_TOO_LONG: &str = "the result of repeat, lpad or rpad is longer than the limit of 65,536";

pub fn call(call: &Call) -> Found {
    let what = format!("{}()", call.name);
    if ["strpos", "starts_with", "split_part", "replace"].contains(&call.name) {
        call.collation().require_exact(&what)?;
    }
    match call.name {
        "upper" => {
            let (text, letters) = (call.typed(&[Text])?, call.collation().letters(&what, |_| true)?);
            Term::apply(Text, &text, move |a| {
                change_case(&a[0], u8::to_ascii_uppercase, |x| letters.upper(x))
            })
        }
        "lower" => lower(call.typed(&[Text])?.remove(0), call.collation().letters(&what, |_| true)?),
        "initcap" => {
            let (text, letters) =
                (call.typed(&[Text])?, call.collation().letters(&what, |rules| !rules.is_full())?);
            Term::apply(Text, &text, move |a| map(texts(&a[0]), |x| Ok(letters.capitalized(x))))
        }
        "btrim" => library(string::btrim(), Text, &call.typed_from(1, &[Text, Text])?),
        "ltrim" => library(string::ltrim(), Text, &call.typed_from(1, &[Text, Text])?),
        "rtrim" => library(string::rtrim(), Text, &call.typed_from(1, &[Text, Text])?),
        "length" | "char_length" | "character_length" => {
            library(unicode::character_length(), Int, &call.typed(&[Text])?)
        }
        "octet_length" if call.type_of(0) == Padded => {
            library(string::octet_length(), Int, &call.typed(&[Padded])?)
        }
        "octet_length" => library(string::octet_length(), Int, &call.typed(&[Text])?),
        "ascii" => library(string::ascii(), Int, &call.typed(&[Text])?),
        "left" => library(unicode::left(), Text, &call.typed(&[Text, Int])?),
        "right" => library(unicode::right(), Text, &call.typed(&[Text, Int])?),
        "reverse" => library(unicode::reverse(), Text, &call.typed(&[Text])?),
        "strpos" => library(unicode::strpos(), Int, &call.typed(&[Text, Text])?),
        "starts_with" => library(string::starts_with(), Boolean, &call.typed(&[Text, Text])?),
        "split_part" => library(string::split_part(), Text, &call.typed(&[Text, Text, Int])?),
        "substring" if call.type_of(1).converts_to(Text) => super::pattern::first_match(call),
        "substr" | "substring" => library(unicode::substr(), Text, &call.typed_from(2, &[Text, Int, Int])?),
        "chr" => Term::apply(Text, &call.typed(&[Int])?, |a| {
            map(longs(&a[0]), |code| {
                let character = u32::try_from(code).ok().filter(|&code| code > 0).and_then(char::from_u32);
                character.map(String::from).ok_or("no character has that code")
            })
        }),
        "replace" => Term::apply(Text, &call.typed(&[Text; 3])?, |a| {
            map(pairs(texts(&a[0]), pairs(texts(&a[1]), texts(&a[2]))), |(text, (from, to))| {
                if from.is_empty() {
                    return Ok(text.to_owned());
                }
                if to.len() > from.len() {
                    budget::afford(text.matches(from).count().saturating_mul(to.len()))?;
                }
                Ok(text.replace(from, to))
            })
        }),
        "translate" => Term::apply(Text, &call.typed(&[Text; 3])?, |a| {
            map(pairs(texts(&a[0]), pairs(texts(&a[1]), texts(&a[2]))), |(text, (from, to))| {
                let swap =
                    |c: char| from.chars().position(|f| f == c).map_or(Some(c), |at| to.chars().nth(at));
                Ok(text.chars().filter_map(swap).collect::<String>())
            })
        }),
        "repeat" => Term::apply(Text, &call.typed(&[Text, Int])?, |a| {
            map(pairs(texts(&a[0]), longs(&a[1])), |(text, count)| {
                let fits = count * text.len() as i64 <= MAX_GENERATED;
                fits.then(|| text.repeat(count.max(0) as usize)).ok_or(GENERATED_TOO_LONG)
            })
        }),
        "lpad" | "rpad" => pad(call),
        "concat" if !call.arguments.is_empty() => join(Term::literal(Text, ""), &call.arguments),
        "concat_ws" if call.arguments.len() > 1 && call.type_of(0).converts_to(Text) => {
            join(cast(call.arguments[0].clone(), Text)?, &call.arguments[1..])
        }
        "concat" | "concat_ws" => Err(call.mismatch("text, …")),
        _ => return Ok(None),
    }
    .map(Some)
}

pub fn lower(text: Term, letters: Letters) -> Result<Term, Fault> {
    Term::apply(Text, &[text], move |a| change_case(&a[0], u8::to_ascii_lowercase, |x| letters.lower(x)))
}

fn change_case(
    array: &ArrayRef,
    ascii: impl Fn(&u8) -> u8,
    other: impl Fn(&str) -> String,
) -> Outcome<ArrayRef> {
    let values = array.as_string::<i32>();
    let offsets = values.value_offsets();
    let bytes = &values.value_data()[offsets[0] as usize..offsets[values.len()] as usize];
    if !bytes.is_ascii() {
        return map(values.iter(), |text| Ok(other(text)));
    }
    let rebased = OffsetBuffer::new(offsets.iter().map(|offset| offset - offsets[0]).collect());
    let changed = bytes.iter().map(ascii).collect::<Vec<u8>>();
    Ok(Arc::new(
        StringArray::try_new(rebased, changed.into(), values.nulls().cloned()).map_err(|_| TOO_LONG)?,
    ))
}

fn pad(call: &Call) -> Result<Term, Fault> {
    let mut arguments = call.typed_from(2, &[Text, Int, Text])?;
    arguments.resize(3, Term::literal(Text, " "));
    let on_the_left = call.name == "lpad";
    Term::apply(Text, &arguments, move |a| {
        map(pairs(texts(&a[0]), pairs(longs(&a[1]), texts(&a[2]))), |(text, (length, fill))| {
            if length > MAX_GENERATED {
                return Err(GENERATED_TOO_LONG);
            }
            let length = length.max(0) as usize;
            let text = text.chars().take(length);
            let fill = fill.chars().cycle().take(length - text.clone().count());
            Ok(if on_the_left { fill.chain(text).collect::<String>() } else { text.chain(fill).collect() })
        })
    })
}

/// Joins the parts that are not NULL.
fn join(separator: Term, parts: &[Term]) -> Result<Term, Fault> {
    let arguments = [separator].into_iter().chain(parts.iter().cloned()).map(printed);
    Term::apply(Text, &arguments.collect::<Result<Vec<_>, _>>()?, |a| {
        let mut columns: Vec<_> = a[1..].iter().map(texts).collect();
        String::collect(texts(&a[0]).map(|separator| {
            let present: Vec<&str> =
                columns.iter_mut().filter_map(|column| column.next().flatten()).collect();
            separator.map(|separator| budget::join(&present, separator)).transpose()
        }))
    })
}

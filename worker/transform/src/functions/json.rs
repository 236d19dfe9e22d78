//! JSON, which is held as text. A part of a document keeps the spelling that it had there.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use tailrace_change::Fault;

use super::{Call, Found};
use crate::cast::cast;
use crate::cells::{Outcome, longs, map, pairs, texts};
use crate::number::Number;
use crate::operators::no_operator;
use crate::refuse;
use crate::term::Term;
use crate::types::Type::{self, Boolean, Int, Json, Jsonb, Text};

const INVALID: &str = "invalid input for type json";
const MAX_NESTING: usize = 100;

enum Node<'a> {
    /// Of keys that repeat, the last holds.
    Object(BTreeMap<String, &'a RawValue>),
    Array(Vec<&'a RawValue>),
    Scalar(&'a str),
}

impl<'a> Node<'a> {
    fn parse(text: &'a str) -> Outcome<Self> {
        match text.trim_ascii_start().as_bytes().first() {
            Some(b'{') => serde_json::from_str(text).map(Self::Object),
            Some(b'[') => serde_json::from_str(text).map(Self::Array),
            _ => serde_json::from_str(text).map(|value: &RawValue| Self::Scalar(value.get())),
        }
        .map_err(|_| INVALID)
    }

    /// An object's field by `key`, or an array's element by `index`, which counts from the end if negative.
    fn child(&self, key: Option<&str>, index: Option<i64>) -> Option<&'a str> {
        let value = match self {
            Self::Object(fields) => fields.get(key?),
            Self::Array(items) => {
                let index = index.map(|index| if index < 0 { index + items.len() as i64 } else { index })?;
                items.get(usize::try_from(index).ok()?)
            }
            Self::Scalar(_) => None,
        };
        value.map(|value| value.get())
    }
}

pub fn checked_json(text: &str) -> Outcome<&str> {
    serde_json::from_str::<&RawValue>(text).map(|_| text).map_err(|_| INVALID)
}

/// Text may stand for a document too.
fn document(term: Term) -> Result<Term, Fault> {
    match term.ty {
        Json | Jsonb => Ok(term),
        Text | Type::Unknown => Ok(term.retyped(Json)),
        other => Err(refuse(format!("{other} is not JSON"), "use a json, jsonb or text column")),
    }
}

/// `->`, or `->>` if `as_text`.
pub fn json_field(json: Term, key: Term, as_text: bool) -> Result<Term, Fault> {
    let json = document(json)?;
    let ty = json.ty;
    let found = match key.ty {
        Text | Type::Unknown => Term::apply(ty, &[json, key], |a| {
            map(
                pairs(texts(&a[0]), texts(&a[1])),
                |(json, key)| Ok(Node::parse(json)?.child(Some(key), None)),
            )
        }),
        Type::SmallInt | Int => Term::apply(ty, &[json, key], move |a| {
            map(pairs(texts(&a[0]), longs(&a[1])), |(json, index)| {
                Ok(match Node::parse(json)? {
                    // jsonb stores a scalar as an array of one, and that shows here.
                    Node::Scalar(value) if ty == Jsonb && matches!(index, -1 | 0) => Some(value),
                    node => node.child(None, Some(index)),
                })
            })
        }),
        other => Err(no_operator(ty, "->", other)),
    };
    unquoted_if(as_text, found?)
}

/// `#>`, or `#>>` if `as_text`.
pub fn json_path(json: Term, path: Term, as_text: bool) -> Result<Term, Fault> {
    let path = path.constant_text("the JSON path")?.trim_ascii();
    let steps = path.strip_prefix('{').and_then(|path| path.strip_suffix('}'));
    let steps = steps.filter(|steps| !steps.contains(['"', '\\', '{'])).ok_or_else(|| {
        refuse(
            format!("the JSON path {path} cannot be read"),
            "write it as '{a,b,0}', or chain -> for keys that need quotes",
        )
    })?;
    let steps = steps.split_terminator(',').map(|step| Term::literal(Text, step.trim_ascii()));
    descend(json, steps, as_text)
}

fn descend(json: Term, mut steps: impl Iterator<Item = Term>, as_text: bool) -> Result<Term, Fault> {
    let found = steps.try_fold(document(json)?, |json, step| {
        Term::apply(json.ty, &[json, cast(step, Text)?], |a| {
            map(pairs(texts(&a[0]), texts(&a[1])), |(json, step)| {
                Ok(Node::parse(json)?.child(Some(step), step.parse::<i32>().ok().map(i64::from)))
            })
        })
    })?;
    unquoted_if(as_text, found)
}

fn unquoted_if(as_text: bool, json: Term) -> Result<Term, Fault> {
    if !as_text {
        return Ok(json);
    }
    Term::apply(Text, &[json], |a| {
        map(texts(&a[0]), |json| match json.trim_ascii() {
            "null" => Ok(None),
            string if string.starts_with('"') => {
                serde_json::from_str::<String>(string).map(Some).map_err(|_| INVALID)
            }
            other => Ok(Some(other.to_owned())),
        })
    })
}

pub fn call(call: &Call) -> Found {
    let Some(name) = call.name.strip_prefix("jsonb_").or_else(|| call.name.strip_prefix("json_")) else {
        return Ok(None);
    };
    match (name, call.arguments.as_slice()) {
        ("extract_path" | "extract_path_text", [json, steps @ ..]) => {
            descend(json.clone(), steps.iter().cloned(), name.ends_with("text"))
        }
        ("typeof", [json]) => Term::apply(Text, &[document(json.clone())?], |a| {
            map(texts(&a[0]), |json| {
                Ok(match Node::parse(json)? {
                    Node::Object(_) => "object",
                    Node::Array(_) => "array",
                    Node::Scalar("null") => "null",
                    Node::Scalar("true" | "false") => "boolean",
                    Node::Scalar(string) if string.starts_with('"') => "string",
                    Node::Scalar(_) => "number",
                })
            })
        }),
        ("array_length", [json]) => Term::apply(Int, &[document(json.clone())?], |a| {
            map(texts(&a[0]), |json| match Node::parse(json)? {
                Node::Array(items) => Ok(items.len() as i64),
                _ => Err("the JSON value is not an array"),
            })
        }),
        ("exists", [json, key]) if key.ty.converts_to(Text) => {
            Term::apply(Boolean, &[document(json.clone())?, key.clone()], |a| {
                map(pairs(texts(&a[0]), texts(&a[1])), |(json, key)| {
                    let is_key =
                        |json: &str| serde_json::from_str::<String>(json).is_ok_and(|text| text == key);
                    Ok(match Node::parse(json)? {
                        Node::Object(fields) => fields.contains_key(key),
                        Node::Array(items) => items.iter().any(|item| is_key(item.get())),
                        Node::Scalar(value) => is_key(value),
                    })
                })
            })
        }
        _ => return Ok(None),
    }
    .map(Some)
}

/// The document as jsonb prints it: short keys first, and numbers without exponents.
pub fn normalized(json: &str, nesting: usize) -> Outcome<String> {
    if nesting > MAX_NESTING {
        return Err("the JSON value nests too deeply");
    }
    let quoted = |text: String| serde_json::Value::String(text).to_string();
    let inner = |value: &RawValue| normalized(value.get(), nesting + 1);
    Ok(match Node::parse(json)? {
        Node::Object(fields) => {
            let mut fields: Vec<_> = fields.into_iter().collect();
            fields.sort_by_key(|(key, _)| key.len());
            let fields =
                fields.into_iter().map(|(key, value)| Ok(format!("{}: {}", quoted(key), inner(value)?)));
            format!("{{{}}}", fields.collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Node::Array(items) => {
            format!("[{}]", items.into_iter().map(inner).collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Node::Scalar(word @ ("null" | "true" | "false")) => word.to_owned(),
        Node::Scalar(string) if string.starts_with('"') => {
            quoted(serde_json::from_str(string).map_err(|_| INVALID)?)
        }
        Node::Scalar(number) => Number::parse(number)?.to_string(),
    })
}

//! Hashes and encodings.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion_functions::crypto;
use tailrace_change::Fault;

use super::{Call, Found, library};
use crate::cells::{binaries, convert, map};
use crate::term::Term;
use crate::types::Type::{Binary, Int, Text};
use crate::unsupported;

pub fn call(call: &Call) -> Found {
    let input = if call.type_of(0) == Binary { Binary } else { Text };
    match call.name {
        "md5" => library(crypto::md5(), Text, &call.typed(&[input])?),
        "sha224" | "sha256" | "sha384" | "sha512" => {
            let function = match call.name {
                "sha224" => crypto::sha224(),
                "sha256" => crypto::sha256(),
                "sha384" => crypto::sha384(),
                _ => crypto::sha512(),
            };
            // PostgreSQL has these for bytea alone. Of text they give hex, as md5 does.
            let digest = library(function, Binary, &call.typed(&[input])?)?;
            if input == Binary { Ok(digest) } else { encode(digest, "hex") }
        }
        "encode" => {
            let arguments = call.typed(&[Binary, Text])?;
            encode(arguments[0].clone(), arguments[1].constant_text("the format")?)
        }
        "convert_to" => {
            let arguments = call.typed(&[Text, Text])?;
            let encoding = arguments[1].constant_text("the encoding")?;
            if !encoding.replace('-', "").eq_ignore_ascii_case("utf8") {
                return Err(unsupported(format!("the encoding {encoding}")));
            }
            Term::apply(Binary, &arguments[..1], |a| convert(&a[0], &Binary.layout()))
        }
        "length" | "octet_length" if input == Binary => {
            Term::apply(Int, &call.typed(&[Binary])?, |a| map(binaries(&a[0]), |x| Ok(x.len() as i64)))
        }
        _ => return Ok(None),
    }
    .map(Some)
}

fn encode(bytes: Term, format: &str) -> Result<Term, Fault> {
    let encode: fn(&[u8]) -> String = match format.to_ascii_lowercase().as_str() {
        "hex" => |bytes| hex::encode(bytes),
        // PostgreSQL ends every full line of 76 characters.
        "base64" => |bytes| {
            bytes
                .chunks(57)
                .map(|line| BASE64_STANDARD.encode(line) + if line.len() == 57 { "\n" } else { "" })
                .collect()
        },
        _ => return Err(unsupported(format!("the format {format} of encode()"))),
    };
    Term::apply(Text, &[bytes], move |a| map(binaries(&a[0]), |x| Ok(encode(x))))
}

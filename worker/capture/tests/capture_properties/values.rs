use chrono::{DateTime, Datelike, NaiveDate};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use tailrace_capture::text::{self, ConversionError, Moment};
use tailrace_capture::{RowsBuilder, ValueType};
use tailrace_change::{ColumnType, Scalar};

const SCALARS: [Scalar; 14] = [
    Scalar::Boolean,
    Scalar::SmallInt,
    Scalar::Int,
    Scalar::Long,
    Scalar::Float,
    Scalar::Double,
    Scalar::Decimal { precision: 38, scale: 9 },
    Scalar::Date,
    Scalar::Time,
    Scalar::Timestamp,
    Scalar::TimestampTz,
    Scalar::String,
    Scalar::Uuid,
    Scalar::Binary,
];

/// From PostgreSQL's first day to chrono's last.
const DAYS: std::ops::Range<i32> = -2_440_588..95_000_000;
const DAY_MICROS: i64 = 86_400_000_000;

/// A date as PostgreSQL prints it, and the era that ends the value.
fn printed_date(date: NaiveDate) -> (String, &'static str) {
    let (common_era, year) = date.year_ce();
    (format!("{year:04}-{:02}-{:02}", date.month(), date.day()), if common_era { "" } else { " BC" })
}

fn printed_clock(micros: i64) -> String {
    let clock = DateTime::from_timestamp_micros(micros).unwrap().time().to_string();
    if clock.contains('.') { clock.trim_end_matches('0').to_owned() } else { clock }
}

fn printed_element(element: Option<&str>, delimiter: char) -> String {
    let Some(element) = element else { return "NULL".into() };
    let special = |c: char| c == delimiter || c.is_ascii_whitespace() || "\"\\{}".contains(c);
    if element.is_empty() || element.eq_ignore_ascii_case("null") || element.contains(special) {
        format!("\"{}\"", element.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        element.to_owned()
    }
}

fn printed_field(field: Option<&str>) -> String {
    let escapes =
        [('\\', '\\'), ('\x08', 'b'), ('\x0c', 'f'), ('\n', 'n'), ('\r', 'r'), ('\t', 't'), ('\x0b', 'v')];
    let escape = |text: String, (raw, letter): (char, char)| text.replace(raw, &format!("\\{letter}"));
    field.map_or("\\N".into(), |field| escapes.into_iter().fold(field.to_owned(), escape))
}

/// Short strings of the pieces that mean something to a parser.
fn awkward_text() -> impl Strategy<Value = String> {
    let pieces =
        ["\\", "\"", ",", ";", "{", "}", " ", "\t", "\n", "\r", "\x08", "\x0b", "N", "NULL", "n", "水"];
    vec(proptest::sample::select(pieces.to_vec()), 0..5).prop_map(|pieces| pieces.concat())
}

/// A valid value of some type, with some bytes changed and its end cut off.
fn damaged_value() -> impl Strategy<Value = Vec<u8>> {
    let valid = vec![
        "-9223372036854775808",
        "99999999999999999999999999999.999999999",
        "5874897-12-31",
        "294276-12-31 23:59:59.999999+00 BC",
        "24:00:00",
        "\\x00ff",
        "{1,NULL,\"a\\\"b\",2024-01-01}",
        "00000000-0000-4000-8000-000000000000",
    ];
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(b"09-:.{}\",\\ ".to_vec())];
    (proptest::sample::select(valid), vec((0..40usize, byte), 0..3), 0..80usize).prop_map(
        |(text, edits, length)| {
            let mut bytes = text.as_bytes().to_vec();
            for (at, byte) in edits {
                bytes[at % text.len()] = byte;
            }
            bytes.truncate(length);
            bytes
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_integer_is_read_exactly_or_is_out_of_range(value: i64, shift in 0..64u32) {
        let value = value >> shift;
        let printed = value.to_string();
        prop_assert_eq!(text::integer(printed.as_bytes()), Ok(value));
        prop_assert_eq!(text::integer(printed.as_bytes()), i16::try_from(value).map_err(|_| ConversionError::OutOfRange));
    }

    #[test]
    fn a_float_keeps_every_bit(value: f64) {
        prop_assert_eq!(text::float(format!("{value:e}").as_bytes()).map(f64::to_bits), Ok(value.to_bits()));
    }

    #[test]
    fn a_decimal_is_read_exactly_or_is_out_of_range(bits: i128, shift in 0..128u32, precision in 1..=38u8, scale in 0..=38u8) {
        let (unscaled, scale) = (bits >> shift, scale % (precision + 1));
        let digits = format!("{:01$}", unscaled.unsigned_abs(), usize::from(scale) + 1);
        let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
        let printed = format!("{}{whole}.{fraction}", if unscaled < 0 { "-" } else { "" });
        let fits = unscaled.unsigned_abs() < 10u128.pow(precision.into());
        prop_assert_eq!(
            text::decimal(printed.trim_end_matches('.').as_bytes(), precision, scale),
            if fits { Ok(unscaled) } else { Err(ConversionError::OutOfRange) }
        );
    }

    #[test]
    fn dates_and_times_agree_with_chrono(
        days in prop_oneof![DAYS, DAYS.start..40_000],
        micros in 0..DAY_MICROS,
        unit in (0..7u32).prop_map(|digits| 10i64.pow(digits)),
        zone in proptest::sample::select(vec!["", "+00"]),
    ) {
        let micros = micros / unit * unit;
        let ((date, era), clock) = (printed_date(NaiveDate::from_epoch_days(days).unwrap()), printed_clock(micros));
        prop_assert_eq!(text::date(format!("{date}{era}").as_bytes()), Ok(Moment::Exact(days)));
        prop_assert_eq!(text::time(clock.as_bytes()), Ok(Moment::Exact(micros)));
        let instant = Moment::Exact(i64::from(days) * DAY_MICROS + micros);
        prop_assert_eq!(text::timestamp(format!("{date} {clock}{zone}{era}").as_bytes()), Ok(instant));
    }

    #[test]
    fn an_array_keeps_its_elements(
        elements in vec(option::of(awkward_text()), 0..5),
        delimiter in proptest::sample::select(vec![',', ';']),
    ) {
        let printed: Vec<_> = elements.iter().map(|element| printed_element(element.as_deref(), delimiter)).collect();
        let printed = format!("{{{}}}", printed.join(&delimiter.to_string()));
        let expected = elements.iter().map(|element| element.as_ref().map(|text| text.as_bytes().into())).collect();
        prop_assert_eq!(text::array(printed.as_bytes(), delimiter as u8), Ok(expected));
    }

    #[test]
    fn a_copy_line_keeps_its_fields(fields in vec(option::of(awkward_text()), 1..5)) {
        let line = fields.iter().map(|field| printed_field(field.as_deref())).collect::<Vec<_>>().join("\t") + "\n";
        let mut read = Vec::new();
        text::copy_line(line.as_bytes(), &mut Vec::new(), |field| {
            read.push(field.map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
        });
        prop_assert_eq!(read, fields);
    }

    #[test]
    fn a_damaged_value_is_never_a_silent_null(values in vec(damaged_value(), 1..6), list: bool) {
        let types = SCALARS.map(|scalar| ValueType { ty: ColumnType { scalar, list }, ..ValueType::TEXT });
        let mut builder = RowsBuilder::new(types.map(|value| ("column", value)));
        for value in &values {
            (0..types.len()).for_each(|column| builder.push(column, Some(value)));
            builder.end_row();
        }
        let (rows, errors) = builder.finish().unwrap();
        prop_assert_eq!(rows.num_rows(), values.len());
        for (column, array) in rows.columns().iter().enumerate() {
            array.to_data().validate_full().unwrap();
            for row in (0..values.len()).filter(|&row| array.is_null(row)) {
                prop_assert!(errors.unfit.iter().any(|unfit| (unfit.row, unfit.column) == (row, column)));
            }
        }
    }
}

use arrow::array::AsArray;
use bytes::BufMut;
use proptest::collection::vec;
use proptest::prelude::*;
use tailrace_capture::pgoutput::{Malformed, Message, RelationColumn, parse};
use tailrace_capture::{Binding, ChangeBuilder, RowsBuilder, Transaction, ValueType};
use tailrace_change::{Lsn, Op};

const WIDTH: usize = 3;

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Null,
    Unchanged,
    Text(String),
}

/// The message's tag, then each tuple with its marker.
type Row = (u8, Vec<(u8, Vec<Value>)>);

fn word() -> impl Strategy<Value = String> {
    vec(proptest::char::range('\x01', 'é'), 0..6).prop_map(String::from_iter)
}

fn row() -> impl Strategy<Value = Row> {
    let sent = || prop_oneof![Just(Value::Null), word().prop_map(Value::Text)];
    let old = || (prop_oneof![Just(b'K'), Just(b'O')], vec(sent(), WIDTH));
    let new = || (Just(b'N'), vec(prop_oneof![sent(), Just(Value::Unchanged)], WIDTH));
    prop_oneof![
        new().prop_map(|new| (b'I', vec![new])),
        new().prop_map(|new| (b'U', vec![new])),
        (old(), new()).prop_map(|(old, new)| (b'U', vec![old, new])),
        old().prop_map(|old| (b'D', vec![old])),
    ]
}

fn encode((tag, tuples): &Row) -> Vec<u8> {
    let mut bytes = vec![*tag, 0, 0, 0, 7];
    for (marker, values) in tuples {
        bytes.put_u8(*marker);
        bytes.put_u16(values.len() as u16);
        for value in values {
            match value {
                Value::Null => bytes.put_u8(b'n'),
                Value::Unchanged => bytes.put_u8(b'u'),
                Value::Text(text) => {
                    bytes.put_u8(b't');
                    bytes.put_u32(text.len() as u32);
                    bytes.put_slice(text.as_bytes());
                }
            }
        }
    }
    bytes
}

/// What the decoder makes of messages, with an absent value as `Unchanged`.
fn decode(messages: &[Vec<u8>]) -> Result<Vec<(Op, bool, Vec<Value>)>, Malformed> {
    let mut builder = ChangeBuilder::new(RowsBuilder::new([("column", ValueType::TEXT); WIDTH]));
    let binding = Binding::new((0..WIDTH).map(Some).collect(), WIDTH);
    let mut transaction = Transaction::new(Lsn(1), 0, 1);
    for message in messages {
        if let Message::Row { change, .. } = parse(message)? {
            builder.push(&binding, &transaction, &change)?;
            transaction.advance(Some(&change));
        }
    }
    let (changes, _) = builder.finish().unwrap();
    assert!(changes.events.is_sorted_by(|earlier, later| earlier.seq < later.seq));
    let value = |row, column| match changes.rows.column(column).as_string::<i32>().iter().nth(row).flatten() {
        Some(text) => Value::Text(text.to_owned()),
        None if changes.absent.contains(&(row, column)) => Value::Unchanged,
        None => Value::Null,
    };
    let values = |row| (0..WIDTH).map(|column| value(row, column)).collect();
    Ok(changes
        .events
        .iter()
        .enumerate()
        .map(|(row, event)| (event.op, event.key_only, values(row)))
        .collect())
}

fn expected((tag, tuples): &Row) -> Vec<(Op, bool, Vec<Value>)> {
    let image = |(marker, values): &(u8, Vec<Value>)| {
        let op = match (tag, marker) {
            (b'I', _) => Op::Insert,
            (b'D', _) => Op::Delete,
            (_, b'N') => Op::Update,
            _ => Op::Before,
        };
        let filled = values.iter().zip(&tuples[0].1).map(|pair| match pair {
            (Value::Unchanged, old @ Value::Text(_)) => old.clone(),
            (value, _) => value.clone(),
        });
        (op, *marker == b'K', filled.collect())
    };
    tuples.iter().map(image).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn rows_keep_their_order_and_values_and_an_unchanged_value_is_never_null(rows in vec(row(), 0..6)) {
        let messages: Vec<_> = rows.iter().map(encode).collect();
        prop_assert_eq!(decode(&messages), Ok(rows.iter().flat_map(expected).collect()));
    }

    #[test]
    fn a_row_that_is_cut_short_is_refused(row in row()) {
        let bytes = encode(&row);
        for length in 0..bytes.len() {
            prop_assert_eq!(parse(&bytes[..length]), Err(Malformed));
        }
    }

    #[test]
    fn a_damaged_row_is_refused_or_stays_one_change(row in row(), edits in vec((0..60usize, any::<u8>()), 1..4)) {
        let mut bytes = encode(&row);
        let length = bytes.len();
        edits.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
        prop_assert!(decode(&[bytes]).map_or(true, |images| images.len() <= 2));
    }

    #[test]
    fn a_relation_keeps_its_columns(oid: u32, columns in vec((word(), any::<(u32, i32, bool)>()), 0..5)) {
        let mut bytes = vec![b'R'];
        bytes.put_u32(oid);
        bytes.put_slice(b"schema\0table\0d");
        bytes.put_u16(columns.len() as u16);
        for (name, (type_oid, typmod, in_identity)) in &columns {
            bytes.put_u8((*in_identity).into());
            bytes.put_slice(format!("{name}\0").as_bytes());
            bytes.put_u32(*type_oid);
            bytes.put_i32(*typmod);
        }
        let Ok(Message::Relation(relation)) = parse(&bytes) else { return Err(TestCaseError::fail("refused")) };
        let columns = columns
            .into_iter()
            .map(|(name, (type_oid, typmod, in_identity))| RelationColumn { name, type_oid, typmod, in_identity });
        prop_assert_eq!((relation.oid, relation.columns), (oid, columns.collect()));
        prop_assert_eq!(parse(&bytes[..bytes.len() - 1]), Err(Malformed));
    }
}

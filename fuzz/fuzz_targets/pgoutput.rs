//! No message panics, and a row that is accepted has every value that it claims.
#![no_main]

use tailrace_fuzz::pgoutput::{Message, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Message::Row { change, .. }) = parse(bytes) {
        assert!(change.old.is_some() || change.new.is_some());
        for tuple in change.old.into_iter().chain(change.new) {
            assert_eq!(tuple.datums().count(), tuple.width());
        }
    }
});

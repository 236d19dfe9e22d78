//! The loop: table states, commit rounds and acknowledgement.

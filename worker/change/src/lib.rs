//! The vocabulary that capture and destinations share.

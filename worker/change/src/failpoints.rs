//! Where tests steer a dev build. A release has none of this.

/// A place to crash or pause the worker.
pub fn failpoint(name: &str) {
    if cfg!(debug_assertions) {
        fail::fail_point!(name);
    }
}

/// Whether a test has given this name the action `return`.
pub fn failpoint_is_set(name: &str) -> bool {
    cfg!(debug_assertions) && fail::eval(name, drop).is_some()
}

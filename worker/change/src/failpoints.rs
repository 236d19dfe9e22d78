//! Where tests steer the worker. Only a build with the feature `failpoints` has any of this.

/// A place to crash or pause the worker.
pub fn failpoint(name: &str) {
    failpoint_is_set(name);
}

/// Whether a test has given this name the action `return`.
#[cfg(feature = "failpoints")]
pub fn failpoint_is_set(name: &str) -> bool {
    static CONFIGURED: std::sync::Once = std::sync::Once::new();
    // Dropping the scenario would clear what it has read from `FAILPOINTS`.
    CONFIGURED.call_once(|| std::mem::forget(fail::FailScenario::setup()));
    fail::eval(name, drop).is_some()
}

#[cfg(not(feature = "failpoints"))]
#[inline]
pub fn failpoint_is_set(_name: &str) -> bool {
    false
}

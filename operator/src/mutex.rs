use std::sync::{Mutex, MutexGuard, PoisonError};

/// Our maps are whole after every statement, so a panic elsewhere leaves them usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The controller. Each pass over a pipeline is
//!
//! ```text
//! observe (every read) -> plan (pure) -> apply (every write, each safe to repeat) -> status (pure) -> publish
//! ```

mod apply;
mod context;
mod controller;
mod leader;
mod metrics;
mod mutex;
mod observe;
pub mod observed;
pub mod plan;
pub mod problem;
mod publish;
pub mod settings;
mod source;

pub use leader::{Error, run};

//! Compiles a transform under the collations of its table.

use tailrace_capture::Shape;
use tailrace_change::{Column, Fault};
use tailrace_transform::Transform;

use super::Input;

pub fn compile(sql: &str, shape: &Shape, inputs: &[Input], columns: &[Column]) -> Result<Transform, Fault> {
    let kinds: Vec<_> = inputs.iter().map(|input| input.value.kind).collect();
    Transform::compile(sql, &shape.name, columns, &kinds)
}

//! What the operator and the worker both ask of a source.

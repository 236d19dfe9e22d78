//! Cargo joins the features of the packages that it builds together, so `--workspace` gives the worker its fail points.
//! This is no default member, so a build without `--workspace` has none.

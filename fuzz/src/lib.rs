//! The oracles of the property tests, for the fuzz targets.

#[path = "../../tests/properties/oracles/mod.rs"]
mod oracles;

pub use oracles::*;

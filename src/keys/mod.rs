//! Keys that are looked up: each tenant's secrets, and a sender's public keys. One cache serves both.

mod allowance;
mod cache;
mod error;
#[cfg(feature = "fetch")]
mod fetched;
#[cfg(feature = "fetch")]
mod https;
mod known;
mod selector;
mod source;
mod tenants;

#[cfg(feature = "fetch")]
pub(crate) use self::fetched::FetchedKeys;
pub use self::tenants::{Tenant, Tenants};
pub(crate) use self::{
    cache::{KeyCache, KeyCheck, Miss},
    error::LookupError,
    tenants::TenantKeys,
};

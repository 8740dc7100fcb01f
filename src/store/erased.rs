use std::{any::Any, time::Duration};

use futures_util::future::BoxFuture;

use super::{Claim, MemoryStore, Store, StoreError, Token};
use crate::key::Key;

type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// [`Store`] as a trait object, which keeps the store's type out of the layer's.
pub(crate) trait ErasedStore: Send + Sync {
    fn claim<'a>(&'a self, key: &'a Key, token: Token, lease: Duration) -> Reply<'a, Claim>;
    fn complete<'a>(&'a self, key: &'a Key, retention: Duration) -> Reply<'a, ()>;
    fn release<'a>(&'a self, key: &'a Key, token: Token) -> Reply<'a, ()>;
    fn forget<'a>(&'a self, key: &'a Key) -> Reply<'a, bool>;
    fn in_memory(&self) -> Option<&MemoryStore>;
}

impl<S: Store> ErasedStore for S {
    fn claim<'a>(&'a self, key: &'a Key, token: Token, lease: Duration) -> Reply<'a, Claim> {
        Box::pin(Store::claim(self, key, token, lease))
    }

    fn complete<'a>(&'a self, key: &'a Key, retention: Duration) -> Reply<'a, ()> {
        Box::pin(Store::complete(self, key, retention))
    }

    fn release<'a>(&'a self, key: &'a Key, token: Token) -> Reply<'a, ()> {
        Box::pin(Store::release(self, key, token))
    }

    fn forget<'a>(&'a self, key: &'a Key) -> Reply<'a, bool> {
        Box::pin(Store::forget(self, key))
    }

    fn in_memory(&self) -> Option<&MemoryStore> {
        (self as &dyn Any).downcast_ref()
    }
}

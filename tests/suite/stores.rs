//! The memory store, and the conformance suite itself.

use std::time::Duration;

use tower_webhook::{
    Key,
    store::{Claim, MemoryStore, Store, StoreError, Token, conformance},
};

use crate::support::*;

const HOUR: Duration = secs(3600);

fn key(id: impl std::fmt::Display) -> Key {
    format!("test:::{id}").parse().unwrap()
}

async fn claim(store: &MemoryStore, id: impl std::fmt::Display) -> Result<Claim, StoreError> {
    store.claim(&key(id), Token::unique(), secs(60)).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_memory_store_conforms() {
    conformance::check(MemoryStore::new()).await.unwrap();
}

#[tokio::test]
async fn a_full_store_keeps_the_newest_ids_and_every_running_claim() {
    let store = MemoryStore::with_capacity(100);
    assert_eq!(claim(&store, "running").await.unwrap(), Claim::New);
    for id in 0..1000 {
        store.complete(&key(id), HOUR).await.unwrap();
    }
    assert_eq!(store.forgotten_early(), 900);
    for id in 0..1000 {
        assert_eq!(
            claim(&store, id).await.unwrap(),
            if id < 900 { Claim::New } else { Claim::Done }
        );
    }
    assert_eq!(claim(&store, "running").await.unwrap(), Claim::InFlight);
}

#[tokio::test]
async fn an_expired_id_that_makes_room_was_not_forgotten_early() {
    let clock = FakeClock::at(NOW);
    let store = MemoryStore::with_clock(100, clock.clone());
    for id in 0..200 {
        if id == 100 {
            clock.advance(HOUR);
        }
        store.complete(&key(id), HOUR).await.unwrap();
    }
    assert_eq!(store.forgotten_early(), 0);
}

#[tokio::test]
async fn running_claims_are_bounded_and_lapsed_ones_make_room() {
    let clock = FakeClock::at(NOW);
    let store = MemoryStore::with_clock(100, clock.clone());
    let mut running = 0;
    while claim(&store, running).await.is_ok() {
        running += 1;
        assert!(running < 120_000);
    }
    assert!(running > 100_000, "only {running} fit");
    assert_eq!(claim(&store, 0).await.unwrap(), Claim::InFlight);
    clock.advance(secs(60));
    assert_eq!(claim(&store, running).await.unwrap(), Claim::New);
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Bug {
    ChecksThenSets,
    IgnoresItsOwnToken,
    AnyoneReleases,
    ReleaseDeletesDone,
    ReleaseChecksThenDeletes,
    LeasesNeverLapse,
    SecondsAsMilliseconds,
    RetentionIsForEver,
    IgnoresCase,
    CutsKeys,
    ForgetDoesNothing,
}

struct Buggy(MemoryStore, Bug);

impl Buggy {
    fn key(&self, key: &Key) -> Key {
        match self.1 {
            Bug::IgnoresCase => key.as_str().to_lowercase().parse().unwrap(),
            Bug::CutsKeys => key.as_str()[..key.as_str().len().min(1000)].parse().unwrap(),
            _ => key.clone(),
        }
    }
}

impl Store for Buggy {
    async fn claim(&self, key: &Key, token: Token, lease: Duration) -> Result<Claim, StoreError> {
        let key = &self.key(key);
        match self.1 {
            Bug::IgnoresItsOwnToken => self.0.claim(key, Token::unique(), lease).await,
            Bug::LeasesNeverLapse => self.0.claim(key, token, HOUR).await,
            Bug::SecondsAsMilliseconds => self.0.claim(key, token, lease / 1000).await,
            Bug::ChecksThenSets => {
                let seen = self.0.claim(key, token, lease).await?;
                self.0.release(key, token).await?;
                tokio::task::yield_now().await;
                self.0.claim(key, token, lease).await?;
                Ok(seen)
            }
            _ => self.0.claim(key, token, lease).await,
        }
    }

    async fn complete(&self, key: &Key, retention: Duration) -> Result<(), StoreError> {
        self.0
            .complete(
                &self.key(key),
                if self.1 == Bug::RetentionIsForEver { HOUR } else { retention },
            )
            .await
    }

    async fn release(&self, key: &Key, token: Token) -> Result<(), StoreError> {
        let key = &self.key(key);
        if self.1 == Bug::ReleaseChecksThenDeletes
            && self.0.claim(key, token, HOUR).await? == Claim::New
        {
            tokio::task::yield_now().await;
            self.0.forget(key).await?;
        }
        if self.1 == Bug::AnyoneReleases {
            self.0.complete(key, HOUR).await?;
        }
        if matches!(self.1, Bug::AnyoneReleases | Bug::ReleaseDeletesDone) {
            self.0.forget(key).await?;
        }
        self.0.release(key, token).await
    }

    async fn forget(&self, key: &Key) -> Result<bool, StoreError> {
        Ok(self.1 != Bug::ForgetDoesNothing && self.0.forget(&self.key(key)).await?)
    }
}

#[tokio::test(start_paused = true)]
async fn the_suite_catches_each_kind_of_bug() {
    let cases = [
        (Bug::ChecksThenSets, "exactly one of many concurrent claims"),
        (Bug::IgnoresItsOwnToken, "with its own token"),
        (Bug::AnyoneReleases, "another token cannot release"),
        (Bug::ReleaseDeletesDone, "release leaves a done key alone"),
        (Bug::ReleaseChecksThenDeletes, "a release that races a completion"),
        (Bug::LeasesNeverLapse, "a lease lapses"),
        (Bug::SecondsAsMilliseconds, "a lease lasts as long as was asked"),
        (Bug::RetentionIsForEver, "a done key expires"),
        (Bug::IgnoresCase, "differ in any byte"),
        (Bug::CutsKeys, "differ in any byte"),
        (Bug::ForgetDoesNothing, "forget reports a done key"),
    ];
    for (bug, rule) in cases {
        let violation = conformance::check(Buggy(MemoryStore::new(), bug)).await.unwrap_err();
        assert!(violation.to_string().contains(rule), "{bug:?}: {violation}");
    }
}

#[tokio::test]
async fn an_id_whose_retention_has_just_ended_is_not_remembered() {
    let clock = FakeClock::at(NOW);
    let store = MemoryStore::with_clock(100, clock.clone());
    store.complete(&key("a"), HOUR).await.unwrap();
    clock.advance(HOUR);
    assert!(!store.forget(&key("a")).await.unwrap());
}

/// moka's clock cannot be replaced, so this takes a real second.
#[tokio::test]
async fn expired_ids_give_their_memory_back() {
    let (store, moment) = (MemoryStore::new(), std::time::Duration::from_millis(1));
    for (id, retention) in [("new", moment), ("renewed", HOUR), ("renewed", moment), ("kept", HOUR)]
    {
        store.complete(&key(id), retention).await.unwrap();
    }
    let freed = async {
        while store.forgotten_early() > 0 || !format!("{store:?}").contains("finished: 1,") {
            tokio::time::sleep(moment).await;
        }
    };
    tokio::time::timeout(secs(20), freed).await.unwrap();
}

//! The manual. These pages are also in the `docs` folder.

// A page defines its links as paths of files. The first definition of a link counts, so `links.md`
// goes in front, and points each at its page or item here.
macro_rules! pages {
    ($($page:ident),*) => {$(
        #[doc = concat!(include_str!("links.md"), include_str!(concat!("../../docs/", stringify!($page), ".md")))]
        pub mod $page {}
    )*};
}

pages!(
    guarantees,
    layer,
    senders,
    fetched_keys,
    configuration,
    secrets,
    deduplication,
    stores,
    inbox,
    ordering,
    on_call,
    outbox,
    events,
    tenants,
    testing,
    troubleshooting,
    operations,
    command,
    performance,
    architecture
);

//! Times this crate beside its alternatives. `docs/performance.md` explains the rows.
//!
//! `cargo bench --bench compare -- WORD` runs only the groups whose name holds `WORD`.

mod events;
#[cfg(feature = "fetch")]
mod fetched;
mod footprint;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod inbox;
mod inputs;
mod layer;
mod memory;
#[cfg(all(feature = "outbox", feature = "postgres", feature = "redis", feature = "sqlite"))]
mod outbox;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod overload;
mod presets;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod queue;
mod report;
mod server;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
#[path = "../../tests/servers/mod.rs"]
mod servers;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod stores;
mod timing;
mod uploads;
mod verify;
mod wide;

use std::{env, process::Command};

use report::Report;

const GROUP: &str = "COMPARE_GROUP";

type Group = fn(&mut Report);

fn main() -> std::io::Result<()> {
    if let Some((probe, argument)) = memory::asked_probe() {
        match &*probe {
            "ids" => footprint::ids(&argument),
            "uploads" => uploads::probe(&argument),
            #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
            "inbox" => inbox::probe(&argument),
            #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
            "overload" => overload::probe(&argument),
            #[cfg(all(
                feature = "outbox",
                feature = "postgres",
                feature = "redis",
                feature = "sqlite"
            ))]
            "outbox" => outbox::probe(&argument),
            _ => footprint::delivery(),
        }
        return Ok(());
    }
    let filter = env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let groups: &[(&str, Group)] = &[
        ("verify", verify::run),
        ("presets", presets::run),
        #[cfg(feature = "fetch")]
        ("fetched", fetched::run),
        ("events", events::run),
        ("layer", layer::run),
        ("server", server::run),
        ("footprint", footprint::run),
        ("uploads", uploads::run),
        ("wide", wide::run),
        #[cfg(feature = "cli")]
        ("command", wide::command),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("stores", stores::run),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("stores-growth", stores::growth),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("inbox-rates", inbox::run),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("inbox-growth", inbox::growth),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("inbox-overload", overload::run),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("queue-ordered", queue::order::ordered),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("queue-blocked", queue::order::blocked),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("queue-turns", queue::turns::run),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("queue-search-and-pause", queue::on_call::search_and_pause),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("queue-replay", queue::on_call::replay),
    ];
    #[cfg(all(feature = "outbox", feature = "postgres", feature = "redis", feature = "sqlite"))]
    let groups = &[groups, outbox::GROUPS].concat();
    if let Ok(group) = env::var(GROUP) {
        let mut report = Report::open()?;
        groups.iter().filter(|(name, _)| *name == group).for_each(|(_, run)| run(&mut report));
        return Ok(());
    }
    Report::start()?;
    // Each in a process of its own, or the heap that one leaves behind would slow the next.
    for (name, _) in groups.iter().filter(|(name, _)| name.contains(&filter)) {
        assert!(
            Command::new(env::current_exe()?).env(GROUP, name).status()?.success(),
            "{name} failed"
        );
    }
    Ok(())
}

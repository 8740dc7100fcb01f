//! Times this crate beside its alternatives. `docs/performance.md` explains the rows.
//!
//! `cargo bench --bench compare -- WORD` runs only the groups whose name holds `WORD`.

mod events;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod inbox;
mod inputs;
mod layer;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod memory;
mod presets;
mod report;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
#[path = "../../tests/servers/mod.rs"]
mod servers;
#[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod stores;
mod timing;
mod verify;

use report::Report;

type Group = fn(&mut Report);

fn main() -> std::io::Result<()> {
    #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
    if let Some((_, url)) = memory::asked_probe() {
        inbox::probe(&url);
        return Ok(());
    }
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let groups: &[(&str, Group)] = &[
        ("verify", verify::run),
        ("presets", presets::run),
        ("events", events::run),
        ("layer", layer::run),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("stores", stores::run),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("stores-growth", stores::growth),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("inbox-rates", inbox::run),
        #[cfg(all(feature = "postgres", feature = "redis", feature = "sqlite"))]
        ("inbox-growth", inbox::growth),
    ];
    let mut report = Report::new();
    for (_, run) in groups.iter().filter(|(name, _)| name.contains(&filter)) {
        run(&mut report);
    }
    report.save()
}

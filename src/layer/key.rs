//! Chooses the key of a verified request, the path that its record keeps, and its retention.

use std::time::Duration;

use http::request::Parts;

use super::moves::{Address, Move};
use crate::{
    attempt::{EventKey, FormerKey},
    dedup::Dedup,
    error::ConfigError,
    key::{Key, KeyField, PathDigest},
    util::route::Route,
    verify::Verified,
};

pub(super) type IdFn = dyn Fn(&Verified) -> Option<String> + Send + Sync;
pub(super) type ScopeFn = dyn Fn(&Parts) -> String + Send + Sync;

/// What tells the destinations behind a layer apart. An event runs once in each.
pub(super) enum Destinations {
    /// The route does. Where it covers several paths, an event is accepted at only one of them.
    Routes,
    /// The route does, and all of its paths are one destination.
    RoutesAtAnyPath,
    /// As `Routes`, but each of these paths is a destination, and no other path of its route is.
    Paths(Vec<String>),
    /// The user's function does.
    Chosen(Box<ScopeFn>),
}

/// The rules by which an endpoint keys its events.
pub(super) struct Keying {
    pub(super) id: Option<Box<IdFn>>,
    pub(super) destinations: Destinations,
    pub(super) moves: Vec<Move>,
    /// For how long after a success a copy of its delivery can still pass the time check and reach
    /// the store. No record is kept for less.
    pub(super) min_retention: Duration,
}

/// The request's route covers several paths, and its path is not among those that the user listed.
pub(super) struct UnlistedPath;

/// A key's scope, and the path that the record under that key keeps.
type Place<'a> = (KeyField<'a>, Option<PathDigest>);

impl Destinations {
    /// The one rule that the builder's calls add up to. Lists of paths are joined, and of two
    /// functions the later counts.
    pub(super) fn merge(rules: Vec<Self>) -> Result<Self, ConfigError> {
        let is_path = |path: &String| path.starts_with('/') && !path.contains(['?', '{', ' ']);
        rules.into_iter().try_fold(Self::Routes, |earlier, later| match (earlier, later) {
            (_, Self::Paths(paths)) if paths.is_empty() || !paths.iter().all(is_path) => Err(ConfigError::setting(
                "separate paths must be whole paths, such as /hooks/billing, with no origin, query or parameter",
            )),
            (Self::Paths(first), Self::Paths(second)) => Ok(Self::Paths([first, second].concat())),
            (Self::Routes, later)
            | (Self::RoutesAtAnyPath, later @ Self::RoutesAtAnyPath)
            | (Self::Chosen(_), later @ Self::Chosen(_)) => Ok(later),
            _ => Err(ConfigError::setting("call only one of scope_fn, one_destination and separate_paths")),
        })
    }
}

impl Keying {
    /// The event's key, or `None` if the delivery has nothing to deduplicate on.
    pub(super) fn key(
        &self,
        dedup: &Dedup,
        parts: &Parts,
        verified: &Verified,
    ) -> Result<Option<EventKey>, UnlistedPath> {
        let route = Route::of(parts);
        let is_listed = match &self.destinations {
            Destinations::Paths(paths) if route.covers_several_paths => paths
                .iter()
                .any(|path| path == route.path || path == route.raw_path)
                .then_some(true)
                .ok_or(UnlistedPath)?,
            _ => false,
        };
        let compiled = verified.compiled();
        let chosen_id =
            self.id.as_ref().and_then(|choose| choose(verified)).filter(|id| !id.is_empty());
        let Some(id) = chosen_id.as_deref().map(KeyField::ChosenId).or_else(|| verified.identity())
        else {
            return Ok(None);
        };
        let is_signed = match id {
            KeyField::Text(_) | KeyField::IdAndBody { .. } => compiled.signs_id(),
            _ => !compiled.scheme.has_reusable_proof(),
        };
        let tenant = verified.tenant().unwrap_or_default();
        let key = |scope: KeyField<'_>, id| Key::new(dedup.endpoint(), tenant, scope, id);

        // An event's former keys are each of its former ids in each of its former places.
        let reads_legacy = dedup.outlives_a_release();
        let legacy_id =
            (reads_legacy && chosen_id.is_none()).then(|| verified.legacy_identity()).flatten();
        let mut former_keys = Vec::new();
        let mut add_former = |(scope, path): Place<'_>| {
            let ids = [id].into_iter().chain(legacy_id);
            former_keys.extend(ids.map(|id| FormerKey { key: key(scope, id), path }));
        };
        let chosen_scope;
        let (scope, path) = match &self.destinations {
            Destinations::Chosen(choose) => {
                chosen_scope = choose(parts);
                (KeyField::Text(&chosen_scope), None)
            }
            _ if is_signed => {
                self.place_of_signed(&route, is_listed, reads_legacy, &mut add_former)
            }
            _ => self.place_of_unsigned(&route, reads_legacy, &mut add_former),
        };
        former_keys.extend(legacy_id.map(|id| FormerKey { key: key(scope, id), path }));

        let retention = match id {
            KeyField::ReplayGuard { .. } => self.min_retention,
            _ => compiled.scheme.retention.max(self.min_retention),
        };
        Ok(Some(EventKey { key: key(scope, id), path, retention, former_keys }))
    }

    /// A signed id is scoped by the template. The path stays out of its key unless the user listed
    /// it, because whoever holds a captured delivery could vary the path to run it again.
    fn place_of_signed<'r>(
        &self,
        route: &Route<'r>,
        is_listed: bool,
        reads_legacy: bool,
        add_former: &mut impl FnMut(Place<'_>),
    ) -> Place<'r> {
        let keeps_path = route.covers_several_paths
            && !matches!(self.destinations, Destinations::RoutesAtAnyPath);
        let digest = |path| keeps_path.then(|| PathDigest::of(path));
        // Earlier releases took the template as axum spelled it.
        let legacy =
            Some(route.matched).filter(|_| reads_legacy && route.matched != route.template);
        if let Some(matched) = legacy {
            add_former((KeyField::Text(matched), digest(route.path)));
        }
        for moved in &self.moves {
            let templates =
                [route.template].into_iter().chain(legacy).filter(|text| !text.is_empty());
            for old in templates.filter_map(|template| moved.backward(Address::Template(template)))
            {
                add_former((KeyField::Text(&old), None));
            }
            let Some(old_path) = moved.backward(Address::Path(route.path)) else { continue };
            if is_listed {
                add_former((KeyField::Path(&old_path), None));
            }
            // With no template the move changes no key, only the path that the record keeps.
            if route.template.is_empty() {
                add_former((KeyField::Text(""), keeps_path.then(|| PathDigest::of(&old_path))));
            }
        }
        let on_the_route = (KeyField::Text(route.template), digest(route.path));
        if !is_listed {
            return on_the_route;
        }
        // The event may have run at this path before the path was listed.
        add_former(on_the_route);
        (KeyField::Path(route.path), None)
    }

    /// An unsigned id is scoped by the whole path. Whoever replays a delivery can change its id
    /// anyway, so trusting the path too gives nothing away.
    fn place_of_unsigned<'r>(
        &self,
        route: &Route<'r>,
        reads_legacy: bool,
        add_former: &mut impl FnMut(Place<'_>),
    ) -> Place<'r> {
        // Earlier releases of `listen`, which has no routes, gave every path the empty scope.
        if reads_legacy && route.template.is_empty() {
            add_former((KeyField::Text(""), None));
        }
        for old in
            self.moves.iter().filter_map(|moved| moved.backward(Address::Path(route.raw_path)))
        {
            add_former((KeyField::Path(&old), None));
        }
        (KeyField::Path(route.raw_path), None)
    }
}

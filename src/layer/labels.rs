//! The values of the metrics' `outcome` and `reason` labels.
//!
//! Dashboards and alerts match on them, so they are written out and do not follow a variant's name.

use super::OutcomeKind;
use crate::refusal::RefusalKind;

pub(super) fn outcome(kind: OutcomeKind) -> &'static str {
    match kind {
        OutcomeKind::Handled => "Handled",
        OutcomeKind::Unhandled => "Unhandled",
        OutcomeKind::Queued => "Queued",
        OutcomeKind::Handshake => "Handshake",
        OutcomeKind::HandlerFailed => "HandlerFailed",
        OutcomeKind::Uncommitted => "Uncommitted",
        OutcomeKind::HandlerTimedOut => "HandlerTimedOut",
        OutcomeKind::Duplicate => "Duplicate",
        OutcomeKind::InFlight => "InFlight",
        OutcomeKind::OtherPath => "OtherPath",
        OutcomeKind::StoreUnavailable => "StoreUnavailable",
        OutcomeKind::LookupFailed => "LookupFailed",
        OutcomeKind::Overloaded => "Overloaded",
        OutcomeKind::ShuttingDown => "ShuttingDown",
        OutcomeKind::Refused => "Refused",
    }
}

pub(super) fn reason(kind: RefusalKind) -> &'static str {
    match kind {
        RefusalKind::MissingHeader => "MissingHeader",
        RefusalKind::MalformedHeader => "MalformedHeader",
        RefusalKind::MalformedTimestamp => "MalformedTimestamp",
        RefusalKind::Stale => "Stale",
        RefusalKind::FromTheFuture => "FromTheFuture",
        RefusalKind::SignatureMismatch => "SignatureMismatch",
        RefusalKind::UnknownTenant => "UnknownTenant",
        RefusalKind::WrongMethod => "WrongMethod",
        RefusalKind::VerifyTokenUnset => "VerifyTokenUnset",
        RefusalKind::VerifyTokenMismatch => "VerifyTokenMismatch",
        RefusalKind::MalformedChallenge => "MalformedChallenge",
        RefusalKind::BodyTooLarge => "BodyTooLarge",
        RefusalKind::BodyTimedOut => "BodyTimedOut",
        RefusalKind::BodyBroken => "BodyBroken",
        RefusalKind::MalformedBody => "MalformedBody",
        RefusalKind::OtherReceiver => "OtherReceiver",
        RefusalKind::UntrustedKey => "UntrustedKey",
        RefusalKind::IncompleteSignature => "IncompleteSignature",
        RefusalKind::ReusedSignature => "ReusedSignature",
        RefusalKind::NeedsAsync => "NeedsAsync",
    }
}

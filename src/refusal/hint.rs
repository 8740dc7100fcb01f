use std::{fmt, time::Duration};

/// A likely cause of a [`Refusal`](super::Refusal). It holds no secret and nothing that the sender
/// wrote.
///
/// Those from [`Late`](Self::Late) on take more hashing, so only a `Diagnoser` gives them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hint {
    /// The time is in milliseconds, and the scheme counts seconds.
    Milliseconds,
    /// The time is in seconds, and the scheme counts milliseconds.
    Seconds,
    /// The time has a fraction.
    FractionalTime,
    /// The request has a `Content-Encoding`, or its body starts as gzip does.
    Compressed,
    /// The body is not as long as its `Content-Length` says.
    LengthDiffers,
    /// The id holds a time or a delimiter, as if signed content had been moved into it.
    ShiftedId,
    /// A header or field came twice, with different values.
    ConflictingValues,
    /// The header holds more signatures than any sender sends.
    TooManySignatures,
    /// Every secret is past its expiry.
    SecretsExpired,
    /// The signatures are of an algorithm that none of the secrets serves.
    OtherAlgorithm,
    /// A secret starts as a well-known API key does.
    ApiKey,
    /// The request has the headers of one of the [presets](crate::scheme::named) with these names.
    OtherSender(&'static [&'static str]),
    /// The request has the sender's id header and no signature.
    Unsigned,
    /// The SNS subscription has raw message delivery, which is not signed.
    RawDelivery,
    /// The request names another value than this setting has.
    Setting(&'static str),

    /// The signature is genuine, and its time is this long ago.
    Late(Duration),
    /// The signature is genuine, and its time is this far ahead.
    Early(Duration),
    /// The time is outside the window, and the signature does not match either.
    AlsoMismatched,
    /// The body was signed without its final newline.
    NewlineAdded,
    /// The body was signed with a final newline.
    NewlineRemoved,
    /// The body was signed with LF for its CR LF, or the reverse.
    LineEnds,
    /// The body was signed without its byte order mark.
    ByteOrderMark,
    /// The body was signed as the same JSON, written another way.
    Reserialised,
    /// The body is the base64 of the one that was signed.
    Base64Body,
    /// The query has too many parameters to try their orders, and they are sorted by name.
    SortedQuery,
    /// The body was signed as a form, and its `Content-Type` does not say that it is one.
    UnlabelledForm,
    /// The sender used the secret's text as the key, and the scheme does not.
    SecretAsText,
    /// The sender decoded the secret, and the scheme does not.
    SecretDecoded,
    /// One side decodes the secret as hex, and the other as base64.
    SecretEncoding,
    /// One side has the secret with its `whsec_`, and the other without.
    SecretPrefix,
    /// One side has the secret with a final newline, and the other without.
    SecretNewline,
    /// The signature matches a secret that has expired.
    ExpiredSecret,
    /// The sender signed another URL than the one that was checked.
    OtherUrl(UrlDifference),
}

/// What sets the URL that was signed apart from the one that was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UrlDifference {
    /// `http` for `https`, or the reverse.
    Protocol,
    /// A port that only one of them has.
    Port,
    /// A `www.` that only one of them has.
    Www,
    /// A final slash that only one of them has.
    FinalSlash,
    /// A query that was not signed.
    Query,
    /// The order of the query's parameters.
    QueryOrder,
    /// The start of the path, which was not signed.
    PathPrefix,
    /// It is the one that the request's `Host` or `X-Forwarded-*` headers give.
    Forwarded,
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Milliseconds => "the time is in milliseconds, and this scheme counts seconds",
            Self::Seconds => "the time is in seconds, and this scheme counts milliseconds",
            Self::FractionalTime => "the time has a fraction, and must be a whole number",
            Self::Compressed => {
                "the body is compressed, or its Content-Encoding says so; it must be verified in \
                 the form in which it was signed"
            }
            Self::LengthDiffers => {
                "the body is not as long as its Content-Length, so something changed it on the way"
            }
            Self::ShiftedId => {
                "the id holds a time or a delimiter, so it could be a captured delivery whose \
                 signed content was shifted into the id"
            }
            Self::ConflictingValues => "it came more than once, with different values",
            Self::RawDelivery => {
                "raw message delivery has no signature; turn it off for this subscription"
            }
            Self::Setting(name) => return write!(f, "check the setting {name}"),
            Self::TooManySignatures => "it holds too many signatures",
            Self::SecretsExpired => "every configured secret has expired",
            Self::OtherAlgorithm => "it is signed with another kind of key than those configured",
            Self::ApiKey => "a secret looks like an API key; use the endpoint's signing secret",
            Self::OtherSender(names) => {
                return write!(
                    f,
                    "the headers are those of another sender: {}",
                    names.join(" or ")
                );
            }
            Self::Unsigned => "the sender did not sign it; set a secret in its webhook settings",
            Self::Late(by) => {
                return write!(
                    f,
                    "the signature is genuine, but its time is stale by {} s; it is an old \
                     delivery, or a clock is wrong",
                    by.as_secs()
                );
            }
            Self::Early(by) => {
                return write!(
                    f,
                    "the signature is genuine, but its time is {} s in the future; a clock is \
                     wrong, or the sender counts in another unit",
                    by.as_secs()
                );
            }
            Self::AlsoMismatched => "the signature does not match either",
            Self::NewlineAdded => "a newline was added to the end of the body after it was signed",
            Self::NewlineRemoved => {
                "a newline was removed from the end of the body after it was signed"
            }
            Self::LineEnds => {
                "the body's line ends were changed between LF and CRLF after it was signed"
            }
            Self::ByteOrderMark => "a byte order mark was added to the body after it was signed",
            Self::Reserialised => {
                "the JSON was re-serialised after it was signed; verify the raw bytes, before \
                 anything parses them"
            }
            Self::Base64Body => {
                "the body was encoded in base64 after it was signed, as gateways and their logs \
                 do; decode it first"
            }
            Self::SortedQuery => {
                "the query's parameters are sorted by name; if a proxy sorted them, have it pass \
                 the query on as it was signed"
            }
            Self::UnlabelledForm => {
                "the body was signed as a form, so it needs the Content-Type \
                 application/x-www-form-urlencoded"
            }
            Self::SecretAsText => "the sender used the secret as text instead of decoding it",
            Self::SecretDecoded => "the sender decoded the secret instead of using it as text",
            Self::SecretEncoding => "one side decoded the secret as hex, and the other as base64",
            Self::SecretPrefix => "only one side has the secret with its prefix",
            Self::SecretNewline => "only one side has the secret with a newline at its end",
            Self::ExpiredSecret => "it is signed with a secret that has expired",
            Self::OtherUrl(difference) => {
                return write!(f, "the sender signed a different URL: {difference}");
            }
        })
    }
}

impl fmt::Display for UrlDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Protocol => "one has http and the other https",
            Self::Port => "only one has a port",
            Self::Www => "only one has www",
            Self::FinalSlash => "only one has a trailing slash",
            Self::Query => "it has no query",
            Self::QueryOrder => "its query has the same parameters in another order",
            Self::PathPrefix => "it lacks the first segment of the path",
            Self::Forwarded => "the one that the Host or X-Forwarded headers give",
        })
    }
}

//! Which URLs an endpoint may have.

use std::{io, time::Duration};

use http::Uri;
use tokio::time::timeout;
use url::Url;

use super::error::{Result, invalid, require};
use crate::{client::Guard, util::text::trim_quotes};

const MAX_URL: usize = 4096;
/// How long saving an endpoint waits for its name to resolve.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// The limits on where deliveries go.
#[derive(Debug, Clone)]
pub(super) struct UrlPolicy {
    pub(super) guard: Guard,
    pub(super) allows_http: bool,
}

impl UrlPolicy {
    /// The URL as a browser would read it, which gives a literal address one spelling.
    pub(super) fn parse(&self, text: &str) -> Result<Uri> {
        let (text, _) = trim_quotes(text);
        // The parser would drop line breaks and tabs, and so join two lines that were pasted together.
        let is_one_word = !text.contains(|c: char| c.is_whitespace() || c.is_control());
        require(is_one_word, "the URL has a space or a control character")?;
        require(text.len() <= MAX_URL, format_args!("the URL is longer than {MAX_URL} bytes"))?;
        let malformed = |error: &dyn std::fmt::Display| {
            invalid(format_args!("the URL must look like https://example.com/path: {error}"))
        };
        let mut url = Url::parse(text).map_err(|error| malformed(&error))?;
        let is_allowed = url.scheme() == "https" || (url.scheme() == "http" && self.allows_http);
        require(is_allowed, "the URL must begin with https://")?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        require(
            !has_user,
            "the URL cannot hold a user or a password; add an Authorization header",
        )?;
        require(url.port() != Some(0), "the URL's port cannot be 0")?;
        url.set_fragment(None);
        url.as_str().parse().map_err(|error| malformed(&error))
    }

    /// Refuses a host that has only addresses that would not be dialled. A name that does not resolve
    /// passes, since it may do so later, and each connection is checked anyway.
    pub(super) async fn check_host(&self, uri: &Uri) -> Result<()> {
        match timeout(LOOKUP_TIMEOUT, self.guard.resolve(uri.host().unwrap_or_default())).await {
            Ok(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(invalid(format_args!("the URL cannot be used: {error}")))
            }
            _ => Ok(()),
        }
    }
}

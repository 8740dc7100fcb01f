//! The HTTP client for URLs that the operator has chosen.

use anyhow::Result;
use tower_webhook::RequestBody;

use crate::{
    url::Url,
    util::{self, Guard, Roots},
};

pub(crate) type Client = util::Client<RequestBody>;

pub(crate) fn client_for(url: &Url) -> Result<Client> {
    // Root certificates are loaded only for HTTPS, so that HTTP works in a container without any.
    let mut roots = Roots::none();
    if url.is_https() {
        roots = roots.and_the_systems();
        roots.check()?;
    }
    Ok(Client::new(Guard::open(), roots, usize::MAX)?)
}

//! The default [`Fetcher`].

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use tokio::sync::OnceCell;

use crate::{
    cause::Cause,
    client::{Client, Guard, Roots},
    error::BoxError,
    scheme::Fetcher,
};

/// The largest document. Key sets and chains have a few kilobytes.
pub(super) const MAX_DOCUMENT: usize = 256 << 10;
const MAX_CONNECTIONS: usize = 16;

/// Its client is made at the first fetch, since that reads the system's certificates.
#[derive(Default)]
pub(super) struct Https(pub(super) OnceCell<Client<Full<Bytes>>>);

impl Fetcher for Https {
    async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let make = async || {
            let roots = Roots::none().and_the_systems();
            roots.check()?;
            Ok::<_, BoxError>(Client::new(Guard::public_only(), roots, MAX_CONNECTIONS)?)
        };
        let response = self.0.get_or_try_init(make).await?.request(request.map(Full::new)).await;
        let (head, body) = response.map_err(|error| Cause::of(&error).0)?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_DOCUMENT).collect().await?.to_bytes()))
    }
}

use std::{convert::Infallible, sync::LazyLock};

use http::{Request, Response};
use sha2::{Digest, Sha256};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, ServiceExt, service_fn};
use tower_webhook::{
    Dedup, Key, Outcome, RequestBody, Tenant, Tenants, WebhookLayer, scheme::Field,
    store::MemoryStore,
};

use super::{
    input::Input,
    reach::{reached, reached_if},
    support::{SECRET, token_scheme},
};

const WORDS: &[&str] =
    &["a", "A", ":", ":", "%3A", "%", "/", "@", "=", "chosen=", "key=", " ", "\"", "\n", "é"];

static STORE: LazyLock<MemoryStore> = LazyLock::new(MemoryStore::new);

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap();
}

#[derive(Debug, Clone, PartialEq)]
struct Event {
    /// Endpoint, tenant, scope and id.
    fields: [String; 4],
    id_is_chosen: bool,
}

/// Different events never share a key, every key can be parsed back, and only inert text parses.
pub fn keys(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let by_layer = input.one_in(8);
    let key_of = if by_layer { key_from_layer } else { key_from_dedup };
    let mut event = Event { fields: Default::default(), id_is_chosen: by_layer && input.one_in(2) };
    let in_use: &[usize] = if by_layer { &[0, 1, 2, 3] } else { &[0, 3] };
    for field in in_use {
        let long = if input.one_in(4) { 120 + input.below(16) } else { 1 };
        event.fields[*field] = input.pick(&["x", ":"]).repeat(long) + &input.text(WORDS, 4);
    }
    event.fields[0] = event.fields[0].trim().into();
    let Some(key) = key_of(&event) else { return };
    assert!(is_well_formed(key.as_str()), "{event:?} gave {key}");
    let pasted = [input.pick(&["", " ", "key="]), key.as_str(), input.pick(&["", "\n"])].concat();
    assert_eq!(pasted.parse().as_ref(), Ok(&key));
    only_inert_text_parses(input, pasted.into());

    let other = lookalike(input, &event, &key, in_use);
    let Some(other_key) = key_of(&other) else { return };
    assert_eq!(key == other_key, event == other, "{event:?} gave {key}, {other:?} {other_key}");
    if event != other {
        reached(if by_layer { "two events in the layer" } else { "two events in Dedup" });
        reached_if(key.as_str().contains('@'), "digest");
    }
}

/// An event that a careless encoding would write in the same way.
fn lookalike(input: &mut Input<'_>, event: &Event, key: &Key, in_use: &[usize]) -> Event {
    let mut other = event.clone();
    let first = input.below(in_use.len() - 1);
    let (left, right, any) = (in_use[first], in_use[first + 1], input.pick(in_use));
    match input.below(5) {
        0 => {
            let colons = ":".repeat(right - left);
            let joined = [&*event.fields[left], &colons, &event.fields[right]].concat();
            let cuts = Vec::from_iter(joined.match_indices(&colons).map(|(at, _)| at));
            let cut = input.pick(&cuts);
            other.fields[left] = joined[..cut].into();
            other.fields[right] = joined[cut + colons.len()..].into();
        }
        1 => {
            other.fields[any] = key.as_str().split(':').nth(any).unwrap().into();
            other.id_is_chosen &= any != 3;
        }
        2 => {
            other.fields[any] =
                format!("@{}", const_hex::encode(Sha256::digest(&event.fields[any])))
        }
        3 if event.id_is_chosen => other.id_is_chosen = false,
        _ => {
            let mut bytes = event.fields[any].clone().into_bytes();
            input.edit(&mut bytes, WORDS);
            other.fields[any] = String::from_utf8_lossy(&bytes).into();
        }
    }
    other.fields[0] = other.fields[0].trim().into();
    other
}

fn is_well_formed(key: &str) -> bool {
    key.len() < 2048
        && key.matches(':').count() == 3
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:%=@".contains(c))
}

fn only_inert_text_parses(input: &mut Input<'_>, mut bytes: Vec<u8>) {
    input.edit(&mut bytes, WORDS);
    let text = String::from_utf8_lossy(&bytes).replace('x', input.pick(&["x", "xxxxxxxxxxxxxxxx"]));
    let Ok(key) = text.parse::<Key>() else { return reached("text refused") };
    assert!(is_well_formed(key.as_str()) && text.contains(key.as_str()), "{text:?} gave {key}");
    reached("text parsed");
}

fn key_from_dedup(Event { fields: [endpoint, .., id], .. }: &Event) -> Option<Key> {
    Dedup::builder().store(endpoint, STORE.clone()).build().ok()?.key(id)
}

fn key_from_layer(event: &Event) -> Option<Key> {
    let Event { fields: [endpoint, tenant, scope, id], id_is_chosen } = event.clone();
    if id.is_empty() {
        return None;
    }
    let body = serde_json::json!({ "id": id }).to_string();
    let find =
        move |_| std::future::ready(Ok::<_, Infallible>(Some(Tenant::new(&tenant, [SECRET]))));
    let layer = WebhookLayer::builder(token_scheme().id(Field::json("id")))
        .store(endpoint, STORE.clone())
        .tenants(Tenants::by(|_| Some("anyone".into()), find))
        .scope_fn(move |_| scope.clone())
        .id_fn(move |_| id_is_chosen.then(|| id.clone()))
        .build()
        .ok()?;
    // A failure, so that the store stays empty.
    let handler = service_fn(|_: Request<RequestBody>| {
        std::future::ready(Response::builder().status(500).body(String::new()))
    });
    let request = Request::post("/").header("token", SECRET).body(body).unwrap();
    let response = RUNTIME.with(|runtime| runtime.block_on(layer.layer(handler).oneshot(request)));
    response.unwrap().extensions().get::<Outcome>().unwrap().key().cloned()
}

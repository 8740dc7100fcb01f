//! The builder's settings for the inbox.

use std::sync::Arc;

use crate::{
    dedup::Dedup,
    error::ConfigError,
    inbox::{Intake, IntakeSettings, OrderBy},
    layer::{
        WebhookBuilder,
        admission::{Admission, Secrets},
    },
    scheme::Field,
    store::{SqlDatabase, SqlStore, sql::Database},
    verify::Verified,
};

#[derive(Default)]
pub(in crate::layer) struct InboxSettings {
    database: Option<Arc<Database>>,
    /// How many stores the builder had been given once it had the inbox's.
    stores_given: usize,
    intake: IntakeSettings,
}

impl WebhookBuilder {
    /// As [`store`](Self::store), but each delivery is stored and acknowledged at once, and
    /// [`workers`](crate::WebhookLayer::workers) run the handler later.
    ///
    /// Handshakes, and deliveries whose [reply matters](crate::scheme::Scheme::reply_matters_with),
    /// are still answered inline. See the [manual](crate::manual::inbox).
    pub fn inbox<DB: SqlDatabase>(
        mut self,
        endpoint: impl Into<String>,
        store: SqlStore<DB>,
    ) -> Self {
        self.inbox.database = Some(store.database.clone());
        self = self.store(endpoint, store);
        self.inbox.stores_given = self.stores_given;
        self
    }

    /// Has the [inbox](Self::inbox) run the events that have one value in this field one at a time, in
    /// the order in which they were accepted, on all replicas together.
    ///
    /// That value is their *ordering key*. Other keys go on meanwhile, and so do events that lack the
    /// field. Each tenant's keys are its own. A dead letter halts its key, unless the workers
    /// [go on](crate::inbox::Workers::continue_after_dead). See the [manual](crate::manual::ordering).
    ///
    /// ```
    /// use tower_webhook::{WebhookBuilder, scheme::Field};
    ///
    /// fn by_customer(stripe: WebhookBuilder) -> WebhookBuilder {
    ///     stripe.order_by(Field::json("data.object.customer"))
    /// }
    /// ```
    pub fn order_by(mut self, field: Field) -> Self {
        self.inbox.intake.order_by = Some(OrderBy::Field(field));
        self
    }

    /// As [`order_by`](Self::order_by), with the ordering key that `key` gives. `None` or an empty text
    /// leaves the event unordered.
    pub fn order_by_fn(
        mut self,
        key: impl Fn(&Verified) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.inbox.intake.order_by = Some(OrderBy::Function(Box::new(key)));
        self
    }

    /// Stores the header or query parameter with this name, though it looks like a credential.
    ///
    /// The inbox drops names such as `page_token` or `X-Api-Key`, so a worker's handler does not get
    /// them. [`Details::dropped`](crate::inbox::Details::dropped) lists those of each event. A header
    /// that holds the endpoint's own secret is dropped in any case.
    pub fn keep_in_inbox(mut self, name: impl AsRef<str>) -> Self {
        self.inbox.intake.redaction.kept.push(name.as_ref().trim().into());
        self
    }
}

impl InboxSettings {
    pub(in crate::layer) fn build(
        self,
        stores_given: usize,
        dedup: &Dedup,
        admission: &Admission,
    ) -> Result<Option<Arc<Intake>>, ConfigError> {
        let Some(database) = self.database else {
            let needs_inbox = || {
                ConfigError::setting(
                    "only the inbox can order events; build the layer with .inbox(name, store)",
                )
            };
            return self.intake.order_by.map_or(Ok(None), |_| Err(needs_inbox()));
        };
        if stores_given != self.stores_given {
            return Err(ConfigError::setting(
                "store was called after inbox, which would turn the inbox off; an inbox is its own store, so call only one of them",
            ));
        }
        let (compiled, budget) = (admission.engine.compiled.clone(), admission.budget.clone());
        let has_tenants = matches!(admission.secrets, Secrets::ByTenant(_));
        Intake::new(
            &database,
            dedup.clone(),
            compiled,
            budget,
            IntakeSettings { has_tenants, ..self.intake },
        )
        .map(Some)
    }
}

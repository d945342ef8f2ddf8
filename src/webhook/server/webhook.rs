//! The HTTP handler for admission: reads a request body within its limits and passes it to a [`Route`].

use super::{
    body,
    budget::{Budget, Reservation},
    connections::{Activity, Delivery},
    metrics::{Metrics, RouteMetrics},
};
use crate::{
    base::settings::Settings,
    model::review::{NotAReview, Outcome, Route},
    webhook::routes,
};
use axum::{
    Extension, Router,
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue, StatusCode, Version,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Span;

/// Over HTTP/1.1, a review of up to this size reserves nothing from the [`Budget`]: a connection carries one request at
/// a time, so the connection limit already bounds the memory of such reviews. A pod review of this size never waits for
/// another review, and is evaluated on the serving thread.
const SMALL_REVIEW_BYTES: usize = 128 << 10;
const JSON: &str = "application/json";

/// Why a request gets an HTTP error instead of an AdmissionReview.
#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error(transparent)]
    NotAReview(#[from] NotAReview),
    #[error(transparent)]
    Body(#[from] body::Error),
    #[error("Content-Type must be {JSON}")]
    NotJson,
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::NotAReview(_) => StatusCode::BAD_REQUEST,
            Self::Body(error) => error.status(),
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        };
        (status, format!("{self}\n")).into_response()
    }
}

/// State that all endpoints share.
struct Shared {
    settings: Settings,
    shutting_down: CancellationToken,
}

/// A class of reviews that may have to wait for each other. Pods have their own queue, because validating a parent
/// object of any size can take seconds: it runs admission on many of the pods that the parent would create.
struct ReviewQueue {
    budget: Budget,
    /// A body of up to this size is evaluated on the serving thread.
    inline_bytes: usize,
    /// Held while a larger body is evaluated, so that only one of them is decoded in memory at a time.
    evaluation_lock: Arc<Mutex<()>>,
}

impl ReviewQueue {
    fn new(inline_bytes: usize) -> Arc<Self> {
        Arc::new(Self { budget: Budget::new(), inline_bytes, evaluation_lock: Arc::default() })
    }
}

/// The state of one route's handler.
struct Endpoint {
    route: &'static Route,
    metrics: RouteMetrics,
    /// The tracing span of the route's reviews. It is created once, so that no review has to format its fields.
    span: Span,
    queue: Arc<ReviewQueue>,
    shared: Arc<Shared>,
}

/// Builds the router of the admission port, which has a POST endpoint for each of [`routes::all`].
pub fn router(settings: Settings, metrics: &Metrics, shutting_down: CancellationToken) -> Router {
    let shared = Arc::new(Shared { settings, shutting_down });
    let pods = ReviewQueue::new(SMALL_REVIEW_BYTES);
    let parents = ReviewQueue::new(0);
    let mut router = Router::new();
    for route in routes::all() {
        let endpoint = Endpoint {
            route,
            metrics: metrics.for_route(route),
            span: tracing::info_span!("review", route = route.path),
            queue: if route.resource.is("Pod") { pods.clone() } else { parents.clone() },
            shared: shared.clone(),
        };
        router = router.route(route.path, post(handle).with_state(Arc::new(endpoint)));
    }
    router.fallback((StatusCode::NOT_FOUND, "no admission webhook is served at this path\n"))
}

/// Handles one admission request. The listener attaches the connection's [`Activity`] to every request.
async fn handle(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(connection): Extension<Arc<Activity>>,
    request: Request,
) -> Response {
    let mut in_flight = endpoint.metrics.begin();
    let is_http1 = request.version() < Version::HTTP_2;
    let is_known_large = request.body().size_hint().lower() > SMALL_REVIEW_BYTES as u64;
    let allowance = if is_http1 && !is_known_large { SMALL_REVIEW_BYTES } else { 0 };
    let mut response = match endpoint.respond(request, Reservation::with_allowance(allowance), connection).await {
        Ok(reply) => {
            in_flight.outcome = Some(reply.outcome);
            reply.into_response()
        }
        Err(rejection) => rejection.into_response(),
    };
    // At shutdown, end the connection with this reply. Closing it later could cut off the client's next request.
    if is_http1 && endpoint.shared.shutting_down.is_cancelled() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl Endpoint {
    async fn respond(
        self: &Arc<Self>,
        request: Request,
        mut reservation: Reservation,
        connection: Arc<Activity>,
    ) -> Result<Reply, Rejection> {
        let budget = &self.queue.budget;
        let is_json = is_json(request.headers());
        // Read the body even if the request will be rejected. Otherwise a client that is still sending would see a
        // connection reset instead of the error.
        let body = body::read(request.into_body(), budget, &mut reservation).await?;
        if !is_json {
            return Err(Rejection::NotJson);
        }
        loop {
            let is_inline = body.len() <= self.queue.inline_bytes;
            let (outcome, json) =
                if is_inline { self.evaluate(&body)? } else { self.evaluate_blocking(body.clone()).await? };
            let length = json.len();
            if budget.try_reserve(&mut reservation, length) {
                return Ok(Reply { outcome, json, _reservation: reservation, _delivery: connection.begin_delivery() });
            }
            // A small review can produce a large reply, for which the budget has no room yet. Evaluating the review
            // again is cheaper than keeping that reply in memory while waiting.
            drop(json);
            budget.reserve(&mut reservation, length).await;
        }
    }

    fn evaluate(&self, body: &[u8]) -> Result<(Outcome, Vec<u8>), Rejection> {
        let _in_span = self.span.enter();
        let decision = self.route.review(body, &self.shared.settings)?;
        Ok((decision.outcome(), decision.into_reply()))
    }

    /// Evaluates the review on a blocking thread, so that the serving thread stays free for ordinary pod reviews.
    async fn evaluate_blocking(self: &Arc<Self>, body: Bytes) -> Result<(Outcome, Vec<u8>), Rejection> {
        let endpoint = self.clone();
        let lock = self.queue.evaluation_lock.clone().lock_owned().await;
        // The task keeps running if the client disconnects, so it must own the lock. It returns the lock with its
        // result, so that the next review in the queue starts only after this result has been collected.
        let task = tokio::task::spawn_blocking(move || (endpoint.evaluate(&body), lock));
        let (decision, _lock) = task.await.map_err(|error| body::Error::ReadFailed(error.to_string()))?;
        decision
    }
}

/// The AdmissionReview that answers a request.
struct Reply {
    outcome: Outcome,
    json: Vec<u8>,
    /// Keeps the reply's memory reserved until the client has received it.
    _reservation: Reservation,
    /// Causes the connection to be closed if the client takes too long to read the reply.
    _delivery: Delivery,
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = Response::new(Body::from(Bytes::from_owner(self)));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        response
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

/// Whether the Content-Type is JSON. Parameters such as `; charset=utf-8` are ignored.
fn is_json(headers: &HeaderMap) -> bool {
    let Some(content_type) = headers.get(CONTENT_TYPE) else { return false };
    let media_type = content_type.as_bytes().split(|byte| *byte == b';').next().unwrap_or_default();
    media_type.trim_ascii().eq_ignore_ascii_case(JSON.as_bytes())
}

//! The HTTP side of admission: read a body within its limits, and hand it to a [`Route`].

use super::{
    body,
    budget::{Budget, Reservation},
    metrics::{Metrics, RouteMetrics},
};
use crate::{
    admission,
    review::{NotAReview, Outcome, Route},
    settings::Settings,
};
use axum::{
    body::{Body, Bytes},
    http::{
        HeaderMap, HeaderValue, Method, StatusCode, Version,
        header::{ALLOW, CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use hyper::body::Incoming;
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Span;

/// A review of up to this size never waits for another. It is judged on the serving thread. Over HTTP/1.1 it
/// also needs nothing from the [`Budget`]: a connection carries one request at a time, so the limit on
/// connections bounds the memory of such reviews.
const SMALL_REVIEW_BYTES: usize = 128 << 10;
const JSON: &str = "application/json";

type Request = hyper::Request<Incoming>;

/// Why a request gets no review in reply.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    NotAReview(#[from] NotAReview),
    #[error(transparent)]
    Body(#[from] body::Error),
    #[error("Content-Type must be {JSON}")]
    NotJson,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::NotAReview(_) => StatusCode::BAD_REQUEST,
            Self::Body(error) => error.status(),
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        };
        (status, format!("{self}\n")).into_response()
    }
}

/// What all routes have in common.
struct Shared {
    settings: Settings,
    budget: Budget,
    /// Held while a large body is judged, so that only one at a time is decoded in memory.
    large_review_lock: Arc<Mutex<()>>,
    shutting_down: CancellationToken,
}

/// The handler of one route.
struct Endpoint {
    route: &'static Route,
    metrics: RouteMetrics,
    /// Entered for each review. It is made once, which spares each review the formatting of its fields.
    span: Span,
    shared: Arc<Shared>,
}

/// What the admission port serves: a POST for each of [`admission::routes`].
///
/// The paths are few and fixed, so they are compared one by one. That costs a review less than a router does.
pub struct Webhook(Vec<Arc<Endpoint>>);

impl Webhook {
    /// Makes an endpoint, with its metrics, for each route.
    pub fn new(settings: Settings, metrics: Metrics, shutting_down: CancellationToken) -> Self {
        let large_review_lock = Arc::default();
        let shared = Arc::new(Shared { settings, budget: Budget::new(), large_review_lock, shutting_down });
        let endpoint = |route: &'static Route| Endpoint {
            route,
            metrics: metrics.for_route(route),
            span: tracing::info_span!("review", route = route.path),
            shared: shared.clone(),
        };
        Self(admission::routes().map(endpoint).map(Arc::new).collect())
    }

    /// Answers any request.
    pub async fn respond(&self, request: Request) -> Response {
        match self.0.iter().find(|endpoint| endpoint.route.path == request.uri().path()) {
            Some(endpoint) if request.method() == Method::POST => endpoint.handle(request).await,
            Some(_) => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response(),
            None => (StatusCode::NOT_FOUND, "no webhook has this path\n").into_response(),
        }
    }
}

impl Endpoint {
    async fn handle(self: &Arc<Self>, request: Request) -> Response {
        let mut in_flight = self.metrics.begin();
        let is_http1 = request.version() < Version::HTTP_2;
        let allowance = if is_http1 { SMALL_REVIEW_BYTES } else { 0 };
        let mut response = match self.answer(request, Reservation::with_allowance(allowance)).await {
            Ok(reply) => {
                in_flight.outcome = Some(reply.outcome);
                reply.into_response()
            }
            Err(refusal) => refusal.into_response(),
        };
        // At shutdown, end the connection with this reply. Closing it later could cut off the client's next request.
        if is_http1 && self.shared.shutting_down.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn answer(self: &Arc<Self>, request: Request, mut reservation: Reservation) -> Result<Reply, Refusal> {
        let budget = &self.shared.budget;
        let is_json = is_json(request.headers());
        // Read even a body that will be refused: a client that is still sending would get a reset, not the reason.
        let body = body::read(request.into_body(), budget, &mut reservation).await?;
        if !is_json {
            return Err(Refusal::NotJson);
        }
        loop {
            let is_small = body.len() <= SMALL_REVIEW_BYTES;
            let (outcome, json) = if is_small { self.judge(&body)? } else { self.judge_large(body.clone()).await? };
            let length = json.len();
            if budget.try_reserve(&mut reservation, length) {
                return Ok(Reply { outcome, json, _reservation: reservation });
            }
            // A small review can have a large reply, for which the budget has no room yet. Judging the review
            // again is cheaper than holding that reply while waiting.
            drop(json);
            budget.reserve(&mut reservation, length).await;
        }
    }

    fn judge(&self, body: &[u8]) -> Result<(Outcome, Vec<u8>), Refusal> {
        let _in_span = self.span.enter();
        let judged = self.route.review(body, &self.shared.settings)?;
        Ok((judged.outcome(), judged.into_reply()))
    }

    /// Judges on a blocking thread, so that the serving thread can go on with small reviews.
    async fn judge_large(self: &Arc<Self>, body: Bytes) -> Result<(Outcome, Vec<u8>), Refusal> {
        let endpoint = self.clone();
        let lock = self.shared.large_review_lock.clone().lock_owned().await;
        // The task runs on if the client goes away, so it owns the lock. It hands the lock back with its reply,
        // so that the next large review starts only once this reply has been taken.
        let task = tokio::task::spawn_blocking(move || (endpoint.judge(&body), lock));
        let (judged, _lock) = task.await.map_err(|error| body::Error::Broken(error.to_string()))?;
        judged
    }
}

/// The AdmissionReview that answers a request.
struct Reply {
    outcome: Outcome,
    json: Vec<u8>,
    /// Keeps the reply's memory reserved until the client has received it.
    _reservation: Reservation,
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

//! The HTTP side of admission: read a body within its limits, and hand it to a [`Route`].

use super::{
    budget::{Budget, Share},
    metrics::{Metrics, RouteMetrics},
};
use crate::{
    admission::{NotAReview, Outcome, ROUTES, Route},
    settings::Settings,
};
use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::{
        HeaderMap, HeaderValue, StatusCode, Version,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use http_body_util::BodyExt;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{sync::Mutex, time::timeout};
use tokio_util::sync::CancellationToken;

/// A review holds an object twice, and the API server takes objects of up to 3 MiB.
const BODY_LIMIT: usize = 7 << 20;
/// A review of up to this size waits for no other. It is judged on the serving thread, and over HTTP/1.1 needs
/// no budget: with one request at a time on each, the number of connections bounds its memory.
const ORDINARY: usize = 128 << 10;
/// How long a client may keep a body waiting in all. The API server has it at hand, and gives up after as long.
const PATIENCE: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";

/// Why a request gets no review in reply.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    NotAReview(#[from] NotAReview),
    #[error("the body broke off: {0}")]
    Broken(String),
    #[error("the body took over {} s to arrive", PATIENCE.as_secs())]
    Stalled,
    #[error("the body is over the limit of {} MiB", BODY_LIMIT >> 20)]
    TooLarge,
    #[error("Content-Type must be {JSON}")]
    NotJson,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NotAReview(_) | Self::Broken(_) => StatusCode::BAD_REQUEST,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        };
        (status, format!("{self}\n")).into_response()
    }
}

struct Shared {
    settings: Settings,
    budget: Budget,
    /// Held while a large body is judged, so that only one is ever decoded.
    large_turn: Arc<Mutex<()>>,
    leaving: CancellationToken,
}

struct Endpoint {
    route: &'static Route,
    metrics: RouteMetrics,
    shared: Arc<Shared>,
}

pub fn routes(settings: Settings, metrics: Metrics, leaving: CancellationToken) -> Router {
    let shared = Arc::new(Shared { settings, budget: Budget::new(), large_turn: Arc::default(), leaving });
    let router = ROUTES.iter().fold(Router::new(), |router, route| {
        let endpoint = Arc::new(Endpoint { route, metrics: metrics.of(route), shared: shared.clone() });
        router.route(route.path, post(move |request: Request| endpoint.handle(request)))
    });
    // With its state given, axum builds each route once and not for every request.
    router.fallback((StatusCode::NOT_FOUND, "no webhook has this path\n")).with_state(())
}

impl Endpoint {
    async fn handle(self: Arc<Self>, request: Request) -> Response {
        let mut in_flight = self.metrics.begin();
        let is_http1 = request.version() < Version::HTTP_2;
        let mut response = match self.answer(request, Share::with_allowance(if is_http1 { ORDINARY } else { 0 })).await
        {
            Ok((outcome, reply)) => {
                in_flight.outcome = Some(outcome);
                let mut response = Response::new(Body::from(Bytes::from_owner(reply)));
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
                response
            }
            Err(refusal) => refusal.into_response(),
        };
        // A connection that ends with a reply cannot be closed under the client's next request.
        if is_http1 && self.shared.leaving.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn answer(self: &Arc<Self>, request: Request, mut share: Share) -> Result<(Outcome, Reply), Refusal> {
        let budget = &self.shared.budget;
        let is_json = is_json(request.headers());
        // Read even what will be refused: a client that is still sending would get a reset, not the reason.
        let body = read(request.into_body(), budget, &mut share).await?;
        if !is_json {
            return Err(Refusal::NotJson);
        }
        loop {
            let (outcome, json) =
                if body.len() <= ORDINARY { self.judge(&body)? } else { self.judge_aside(body.clone()).await? };
            let length = json.len();
            if budget.try_cover(&mut share, length) {
                return Ok((outcome, Reply { json, _share: share }));
            }
            // A small review can have a large reply. Making it again is cheaper than holding it while waiting.
            drop(json);
            budget.cover(&mut share, length).await;
        }
    }

    fn judge(&self, body: &[u8]) -> Result<(Outcome, Vec<u8>), Refusal> {
        let judged = self.route.review(body, &self.shared.settings)?;
        Ok((judged.outcome(), judged.into_reply()))
    }

    async fn judge_aside(self: &Arc<Self>, body: Bytes) -> Result<(Outcome, Vec<u8>), Refusal> {
        let (endpoint, turn) = (self.clone(), self.shared.large_turn.clone().lock_owned().await);
        let task = tokio::task::spawn_blocking(move || (endpoint.judge(&body), turn));
        task.await.map_err(|error| Refusal::Broken(error.to_string()))?.0
    }
}

/// A reply keeps its share of the budget until the client has taken it.
struct Reply {
    json: Vec<u8>,
    _share: Share,
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    media_type.is_some_and(|media_type| media_type.trim_ascii().eq_ignore_ascii_case(JSON.as_bytes()))
}

async fn read(mut body: Body, budget: &Budget, share: &mut Share) -> Result<Bytes, Refusal> {
    let announced = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    let mut too_large = announced > Some(BODY_LIMIT);
    let (mut buffer, mut received, mut patience) = (Vec::new(), 0_usize, PATIENCE);

    // The excess is read and thrown away, within reason, so that the client gets to read the refusal.
    while !body.is_end_stream() && received <= 4 * BODY_LIMIT {
        let asked = Instant::now();
        let chunk = match timeout(patience, body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => break,
            _ if too_large => break,
            Ok(Some(Err(error))) => return Err(Refusal::Broken(error.to_string())),
            Err(_) => return Err(Refusal::Stalled),
        };
        patience = patience.saturating_sub(asked.elapsed());
        received = received.saturating_add(chunk.len());
        too_large |= received > BODY_LIMIT;
        if too_large {
            continue;
        }
        if buffer.is_empty() && announced == Some(received) {
            budget.cover(share, received).await;
            return Ok(chunk);
        }
        if received > buffer.capacity() {
            let capacity = received.next_power_of_two().min(announced.unwrap_or(BODY_LIMIT)).max(received);
            budget.cover(share, capacity).await;
            buffer.reserve_exact(capacity - buffer.len());
        }
        buffer.extend_from_slice(&chunk);
    }
    if too_large { Err(Refusal::TooLarge) } else { Ok(buffer.into()) }
}

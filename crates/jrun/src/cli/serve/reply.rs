//! Builds the server's HTTP responses, for answers and for errors.

use axum::response::IntoResponse;
pub use axum::response::Response;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use report::{Error, Kind};
use serde_json::{Value, json};

/// The content security policy: the page may load and call only this server, and may not be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; frame-ancestors 'none'";

/// A successful response with `body`, whose content type is `kind`.
pub fn bytes(kind: &'static str, body: impl Into<Bytes>) -> Response {
    ([(header::CONTENT_TYPE, kind)], body.into()).into_response()
}

/// Adds the headers that every response has: no caching, no sniffing of types, and the content security policy.
pub fn secure(response: &mut Response) {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
}

/// A successful response of one line of JSON.
pub fn json(value: &Value) -> Response {
    bytes("application/json", format!("{value}\n"))
}

/// Why a request gets no answer.
pub struct Refusal(pub StatusCode, pub Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let is_clients_fault = matches!(error.kind, Kind::Usage | Kind::Input | Kind::Unsupported);
        Self(
            if is_clients_fault { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR },
            error,
        )
    }
}

impl Refusal {
    /// The refusal for when there is no room just now.
    pub fn busy(why: &str) -> Self {
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            Error::new(Kind::Unavailable, why).hint("try again in a moment"),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = json(&json!({"error": self.1.message, "hint": self.1.hint}));
        *response.status_mut() = self.0;
        let extra = match self.0 {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

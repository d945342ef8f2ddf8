//! The HTTP, HTTPS and gRPC requests of probes, made as the kubelet makes them.

use super::handler::connect;
use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Request, Response, Uri,
    body::{Body, Bytes, Incoming},
    client::conn::{http1, http2},
    header::{ACCEPT, CONNECTION, CONTENT_TYPE, HOST, HeaderName, HeaderValue, LOCATION, TE, USER_AGENT},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use std::{io, net::SocketAddr, sync::Arc};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

/// Servers and log filters recognise a probe by this prefix.
const PROBE_AGENT: &str = "kube-probe/rollcall";
/// The kubelet's limits on the requests of one probe, and on the part of a response that it reads.
const MAX_REQUESTS: usize = 10;
const MAX_BODY_BYTES: usize = 10 << 10;
/// A gRPC frame with the health check's response `SERVING`.
const GRPC_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 1];

/// A response whose status fails a probe, but not a hook.
#[derive(Debug, thiserror::Error)]
#[error("HTTP probe failed with statuscode: {0}")]
pub struct BadStatus(u16);

/// Succeeds on a status from 200 to 399. Redirects to the same host are followed, and any other is a success.
pub async fn get(mut address: SocketAddr, path: &str, own: &[(String, String)], mut tls: bool) -> io::Result<()> {
    let (mut target, headers) = (resolve("/", path), headers(own)?);
    for _ in 0..MAX_REQUESTS {
        let mut request = Request::get(&target).body(Full::default()).map_err(io::Error::other)?;
        *request.headers_mut() = headers.clone();
        request.headers_mut().entry(HOST).or_insert(address.to_string().try_into().map_err(io::Error::other)?);
        let stream = connect(address).await?;
        let response = if tls {
            send(tls_connector()?.connect(address.ip().into(), stream).await?, request).await?
        } else {
            send(stream, request).await?
        };

        let status = response.status().as_u16();
        let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
        let Some(location) = location.filter(|_| [301, 302, 303, 307, 308].contains(&status)) else {
            read(response.into_body()).await?;
            let failure = || io::Error::other(BadStatus(status));
            return (200..400).contains(&status).then_some(()).ok_or_else(failure);
        };
        let scheme = if tls { "https" } else { "http" };
        let location = if location.starts_with("//") { format!("{scheme}:{location}") } else { location.to_owned() };
        match location.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some()) {
            None => target = without_dot_segments(&resolve(&target, &location)),
            Some(uri) if uri.host().unwrap_or_default().trim_matches(['[', ']']).parse() == Ok(address.ip()) => {
                tls = uri.scheme_str() == Some("https");
                address.set_port(uri.port_u16().unwrap_or(if tls { 443 } else { 80 }));
                target = resolve("/", uri.path_and_query().map_or("", |path| path.as_str()));
            }
            Some(_) => return Ok(()),
        }
    }
    Err(io::Error::other(format!("stopped after {MAX_REQUESTS} redirects")))
}

/// Succeeds if the standard gRPC health service says that `service` is serving.
pub async fn check_grpc(stream: TcpStream, address: SocketAddr, service: &str) -> io::Result<()> {
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, PROBE_AGENT)
        .body(Full::new(Bytes::from(grpc_request(service)?)))
        .map_err(io::Error::other)?;
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    let is_serving = read(response.into_body()).await? == GRPC_SERVING;
    is_serving.then_some(()).ok_or_else(|| io::Error::other("the gRPC health check did not respond with SERVING"))
}

/// A gRPC frame with a protocol buffer whose first field is `service`.
fn grpc_request(service: &str) -> io::Result<Vec<u8>> {
    let (mut message, mut length) = (vec![0x0a], service.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.bytes());
    let size = u32::try_from(message.len()).map_err(io::Error::other)?;
    Ok([&[0], &size.to_be_bytes()[..], &message].concat())
}

/// The request target to which a `reference` without a host leads from `base`.
fn resolve(base: &str, reference: &str) -> String {
    let base = base.split('?').next().unwrap_or_default();
    let mut target = match reference.chars().next() {
        Some('/') => String::new(),
        Some('?' | '#') | None => base.to_owned(),
        Some(_) => base.trim_end_matches(|character| character != '/').to_owned(),
    };
    for byte in reference.bytes().take_while(|byte| *byte != b'#') {
        if byte.is_ascii_graphic() && !b"\"<>`".contains(&byte) {
            target.push(byte.into());
        } else {
            target.push_str(&format!("%{byte:02X}"));
        }
    }
    target
}

/// The `target` of a redirect with its segments `.` and `..` applied.
fn without_dot_segments(target: &str) -> String {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        segments.push("");
    }
    format!("/{}{query}", segments.join("/"))
}

/// The user's headers and the kubelet's defaults. An empty value removes a default.
fn headers(own: &[(String, String)]) -> io::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in own {
        let name = HeaderName::try_from(name).map_err(io::Error::other)?;
        headers.try_append(name, value.try_into().map_err(io::Error::other)?).map_err(io::Error::other)?;
    }
    for (name, default) in [(USER_AGENT, PROBE_AGENT), (ACCEPT, "*/*"), (CONNECTION, "close"), (HOST, "")] {
        if headers.entry(&name).or_insert(HeaderValue::from_static(default)).is_empty() {
            headers.remove(name);
        }
    }
    Ok(headers)
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> io::Result<Response<Incoming>> {
    // Go's client accepts all of these in a response.
    let handshake = http1::Builder::new()
        .title_case_headers(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .max_headers(1000)
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(io::Error::other)
}

async fn read(mut body: Incoming) -> io::Result<Vec<u8>> {
    let (mut bytes, has_length) = (Vec::new(), body.size_hint().exact().is_some());
    while bytes.len() < MAX_BODY_BYTES {
        match body.frame().await {
            Some(Ok(frame)) => bytes.extend(frame.data_ref().into_iter().flatten()),
            Some(Err(error)) if has_length => return Err(io::Error::other(error)),
            // Many servers end such a response without TLS's `close_notify`, which the kubelet accepts.
            Some(Err(_)) | None => break,
        }
    }
    Ok(bytes)
}

fn tls_connector() -> io::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let config = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate)).with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// The kubelet does not verify the certificate of a probe's server, which here is in the same pod.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_may_be_relative_to_a_parent_directory() {
        let targets = ["../health?a=..", "./ok", "..", "/v2/../../x"];
        let resolved = targets.map(|location| without_dot_segments(&resolve("/v1/live/now", location)));
        assert_eq!(resolved, ["/v1/health?a=..", "/v1/live/ok", "/v1/", "/x"]);
    }
}

//! Sorts request headers by name: which are credentials, and which may differ between a request and its retry.

use http::HeaderName;

/// Whether a header gives a run its trace and its request id.
pub(crate) fn is_trace_context(name: &HeaderName) -> bool {
    matches!(name.as_str(), "traceparent" | "tracestate" | "x-request-id")
}

/// Whether a header surely holds only a trace's ids. Baggage and the like do not count, as they often name a user.
pub(crate) fn is_tracing(name: &HeaderName) -> bool {
    const NAMES: &str = "b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags uber-trace-id \
        x-amzn-trace-id x-cloud-trace-context grpc-trace-bin sentry-trace elastic-apm-traceparent x-datadog-trace-id \
        x-datadog-parent-id x-datadog-sampling-priority ot-tracer-traceid ot-tracer-spanid ot-tracer-sampled";
    is_trace_context(name) || NAMES.split(' ').any(|known| name == known)
}

/// Whether a header is one that tracers and gateways set afresh for each attempt.
pub(crate) fn is_set_for_each_attempt(name: &HeaderName) -> bool {
    // Both lists leave out any leading `x-`.
    const NAMES: &str = "traceparent tracestate baggage b3 uber-trace-id amzn-trace-id cloud-trace-context \
        grpc-trace-bin grpc-tags-bin sentry-trace newrelic elastic-apm-traceparent dynatrace ot-span-context \
        trace-id traceid span-id spanid client-trace-id cf-ray azure-ref amz-cf-id request-start request-context \
        request-id requestid client-request-id amzn-requestid amzn-request-id amz-request-id ms-request-id \
        ms-client-request-id correlation-id correlationid correlation-context ms-correlation-request-id";
    const PREFIXES: &str =
        "b3- baggage- uberctx- jaeger- datadog- ot-tracer- ot-baggage- instana- newrelic- sw8 honeycomb-";
    let name = name.as_str().trim_start_matches("x-");
    NAMES.split(' ').any(|known| name == known) || PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}

/// Whether a header says how a request travelled, and not what it asks for.
pub(crate) fn is_about_delivery(name: &HeaderName) -> bool {
    const NAMES: &str = "connection keep-alive content-length transfer-encoding te expect date prefer \
        via forwarded x-forwarded-for x-forwarded-port x-real-ip";
    NAMES.split(' ').any(|known| name == known) || name.as_str().starts_with("x-envoy-")
}

/// Whether a header holds the signature of a body, or the time or nonce that was signed with it.
pub(crate) fn is_about_signature(name: &HeaderName) -> bool {
    name.as_str()
        .split(['-', '_'])
        .any(|word| matches!(word, "signature" | "sig" | "sign" | "hmac" | "timestamp" | "nonce"))
}

/// Whether a header only proves who is asking, and so may be refreshed between a request and its retry.
///
/// Fewer headers prove identity than are masked: `x-account-key`, `x-card-token` and `x-auth-user` say what
/// is asked for.
pub(crate) fn is_proof_of_identity(name: &HeaderName) -> bool {
    const ALONE: &str = "authorization authentication auth bearer cookie jwt assertion apikey accesstoken authtoken \
        csrftoken secret password credential credentials signature";
    const KEYS: &str = "api access auth secret subscription functions";
    const TOKENS: &str = "api access auth authorization authentication bearer csrf xsrf id identity jwt oauth private \
        refresh security session user";
    let is_among = |known: &str, word: &str| known.split_whitespace().any(|known| known == word);
    // A number names a version or a hash, as in `x-hub-signature-256`.
    let words = name.as_str().trim_start_matches("x-").split(['-', '_']);
    let words: Vec<_> = words.filter(|word| word.parse::<u32>().is_err()).collect();
    match words[..] {
        ["token" | "session"] | [.., "oidc", "data"] => true,
        [.., kind, "key"] => is_among(KEYS, kind),
        [.., kind, "token"] => is_among(TOKENS, kind),
        [.., last] => is_among(ALONE, last),
        [] => false,
    }
}

/// Whether a header's value is masked. Any word of its name can make it so, as in `x-api-key` and `x-access-token`.
pub(crate) fn is_credential_header(name: &HeaderName) -> bool {
    const WORDS: &str = "authorization authentication auth bearer cookie session token accesstoken jwt oidc \
        assertion key apikey secret password credential credentials signature";
    name.as_str().split(['-', '_']).any(|word| WORDS.split(' ').any(|known| word == known))
}

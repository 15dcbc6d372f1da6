//! Pure: keeps a driver's pages from acting as ours, although they have our origin. A job decides what they contain.
//!
//! An origin of their own would be the stronger wall. But a browser would then send no cookie for their scripts and
//! data, neither ours nor that of a login in front of us.

use hyper::HeaderMap;

/// For a page. It can open no window or frame on another of ours, and start no worker that outlives it.
pub const PAGE_POLICY: &str = "sandbox allow-scripts allow-same-origin allow-forms allow-modals allow-downloads; \
    default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; frame-src 'none'; object-src 'none'; worker-src 'none'; \
    form-action 'self'; base-uri 'none'";
/// For anything else of Spark's, in case a browser opens it as a page.
pub const FILE_POLICY: &str = "sandbox; default-src 'none'";

/// Lets a page's scripts fetch only what is under `root`, which is relative to the page.
///
/// A policy needs the whole path, and only the browser knows what a proxy has taken off it. So a script adds the policy,
/// before any of the page's own has run. No script can take a policy back.
pub fn page(html: &str, root: &str) -> String {
    format!(
        "<!doctype html><script>{{ const policy = document.createElement('meta'); \
         const root = new URL('{root}', location).pathname.replace(/[;,]/g, encodeURIComponent); \
         policy.httpEquiv = 'Content-Security-Policy'; policy.content = 'connect-src *:*' + root; \
         document.head.append(policy); }}</script>{html}"
    )
}

/// Whether the browser says that a script, and not a person, has asked. It says so over HTTPS and on localhost.
pub fn is_by_script(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-dest").is_some_and(|destination| destination == "empty")
}

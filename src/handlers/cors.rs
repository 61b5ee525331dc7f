//! [`Cors`]: cross-origin resource sharing, as the Fetch standard defines it.

use std::fmt;
use std::time::Duration;

use http::HeaderName;

use super::util::starts_in_any_case;
use crate::server::ResponseFilter;
use crate::{
    Error, Handler, Headers, Layer, Method, Next, Request, RequestCtx, Response, Result,
    StatusCode, Uri,
};

type OriginTest = dyn Fn(&str) -> bool + Send + Sync;

/// Lets scripts from other origins call a handler. At first no origin is allowed.
///
/// ```
/// use zerohttp::Method;
/// use zerohttp::handlers::{Cors, Router};
///
/// # let api = Router::new();
/// let handler = Cors::new(api)
///     .allow_origin("https://app.example.com")
///     .allow_methods([Method::PUT, Method::DELETE])
///     .allow_headers(["authorization", "content-type"]);
/// ```
///
/// It answers preflight requests itself, with 204 or with 403 and the cause. So put it around the
/// router or among its [layers](super::Router::layer), before authentication, which a preflight would not pass.
///
/// Other requests reach the handler whatever their origin: CORS tells a browser who may *read* an
/// answer, and is no defence against forged requests. The fields are set before the handler runs,
/// so errors, panics and streams have them too. Those that an upstream or a tower service sends are
/// dropped, so this policy holds and not theirs.
#[must_use]
pub struct Cors<H = ()> {
    inner: H,
    policy: Policy,
}

#[derive(Default)]
struct Policy {
    any_origin: bool,
    origins: Vec<Box<OriginTest>>,
    /// These three are lists as they are sent.
    methods: String,
    headers: String,
    exposed: String,
    any_header: bool,
    credentials: bool,
    max_age: u64,
}

impl Cors {
    /// Like [`new`](Self::new), as a [layer](super::Router::layer).
    pub fn layer() -> Self {
        Self::new(())
    }
}

impl<H> Cors<H> {
    /// Wraps `handler`.
    pub fn new(handler: H) -> Self {
        let methods = "GET, HEAD, POST".into();
        Self { inner: handler, policy: Policy { methods, max_age: 600, ..Policy::default() } }
    }

    /// Allows one more origin, such as `https://example.com` or `http://localhost:5173`.
    ///
    /// # Panics
    ///
    /// If `origin` is not a scheme, a host and perhaps a port, since it would never match.
    #[track_caller]
    pub fn allow_origin(self, origin: &str) -> Self {
        let Some(origin) = Uri::normalize_origin(origin) else {
            panic!(
                "`{origin}` is not an origin such as `https://example.com`; for more than one, \
                 use `allow_origin_if` or `allow_any_origin`"
            );
        };
        self.allow_origin_if(move |other| other == origin)
    }

    /// Also allows the origins for which `test` is true. It is given the `Origin` field, which is
    /// `null` for a sandboxed page or a local file.
    pub fn allow_origin_if(mut self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.policy.origins.push(Box::new(test));
        self
    }

    /// Allows every origin, with `*`.
    ///
    /// # Panics
    ///
    /// Together with [`allow_credentials`](Self::allow_credentials).
    #[track_caller]
    pub fn allow_any_origin(mut self) -> Self {
        self.policy.any_origin = true;
        self.checked()
    }

    /// Lets requests carry cookies and HTTP authentication.
    ///
    /// # Panics
    ///
    /// Together with [`allow_any_origin`](Self::allow_any_origin).
    #[track_caller]
    pub fn allow_credentials(mut self) -> Self {
        self.policy.credentials = true;
        self.checked()
    }

    /// Allows `methods` besides GET, HEAD and POST, which browsers always allow.
    pub fn allow_methods(mut self, methods: impl IntoIterator<Item = Method>) -> Self {
        methods.into_iter().for_each(|method| add(&mut self.policy.methods, method.as_str()));
        self
    }

    /// Allows requests to have these fields. Sending JSON needs `content-type`.
    ///
    /// # Panics
    ///
    /// If one is not a field's name.
    #[track_caller]
    pub fn allow_headers(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        add_names(&mut self.policy.headers, names);
        self
    }

    /// Allows requests to have any field.
    pub fn allow_any_header(mut self) -> Self {
        self.policy.any_header = true;
        self
    }

    /// Lets scripts read these fields of a response, besides the few that they always can.
    ///
    /// # Panics
    ///
    /// If one is not a field's name.
    #[track_caller]
    pub fn expose_headers(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        add_names(&mut self.policy.exposed, names);
        self
    }

    /// How long a browser may remember a preflight's answer, in whole seconds. Default: 10 minutes.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.policy.max_age = age.as_secs();
        self
    }

    #[track_caller]
    fn checked(self) -> Self {
        assert!(
            !(self.policy.any_origin && self.policy.credentials),
            "credentials from any origin would let every site act as the visitor; name the origins"
        );
        self
    }

    async fn run(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        let allowed = self.policy.set_fields(&ctx.request, ctx.response.headers_mut());
        if ctx.request.method() == Method::OPTIONS
            && ctx.request.headers().contains("origin")
            && let Some(method) = ctx.request.header("access-control-request-method")
        {
            self.policy.preflight(allowed, method, &ctx.request, ctx.response.headers_mut())?;
            ctx.response.set_status(StatusCode::NO_CONTENT);
            return Ok(());
        }
        ctx.add_filter(InForce { varies: !self.policy.any_origin });
        let result = next.run(ctx).await;
        if ctx.response_has_begun() {
            return result;
        }
        ctx.remove_filter::<InForce>();
        // The handler may have replaced `Vary`, or the whole response.
        self.policy.set_fields(&ctx.request, ctx.response.headers_mut());
        result
    }
}

impl<H: Handler> Handler for Cors<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.run(ctx, Next::new(&self.inner))
    }
}

impl Layer for Cors {
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result> {
        self.run(ctx, next)
    }
}

/// Shows that a policy is [in force](is_in_force), and puts `Origin` back in a `Vary` that a handler has
/// replaced before it streams.
struct InForce {
    varies: bool,
}

impl ResponseFilter for InForce {
    fn head(&mut self, response: &mut Response, _: Option<u64>) -> bool {
        if self.varies {
            vary_by_origin(response.headers_mut());
        }
        false
    }
}

fn vary_by_origin(answer: &mut Headers) {
    if !answer.has_token("vary", "origin") {
        answer.append("Vary", "Origin");
    }
}

/// Whether a [`Cors`] is around the handler. One that relays a response then drops its
/// [own marks](is_cors_field) at once, since middleware may send the head before `Cors` sees it again.
#[inline]
pub(super) fn is_in_force(ctx: &RequestCtx) -> bool {
    ctx.has_filter::<InForce>()
}

pub(super) fn is_cors_field(name: &str) -> bool {
    starts_in_any_case(name, "access-control-")
}

impl Policy {
    /// Sets the fields that every answer has, and says whether the origin is allowed.
    fn set_fields(&self, request: &Request, answer: &mut Headers) -> bool {
        let allowed = if self.any_origin {
            Some("*")
        } else {
            // Even without an `Origin`, or a cache would give this answer to a request with one.
            vary_by_origin(answer);
            request.header("origin").filter(|origin| self.origins.iter().any(|test| test(origin)))
        };
        let Some(origin) = allowed else { return false };
        answer.set("Access-Control-Allow-Origin", origin);
        if self.credentials {
            answer.set("Access-Control-Allow-Credentials", "true");
        }
        if !self.exposed.is_empty() {
            answer.set("Access-Control-Expose-Headers", &self.exposed);
        }
        true
    }

    fn preflight(
        &self,
        origin_is_allowed: bool,
        method: &str,
        request: &Request,
        answer: &mut Headers,
    ) -> Result {
        answer.append("Vary", "Access-Control-Request-Method, Access-Control-Request-Headers");
        let refuse = |what: &str| {
            Err(Error::public(StatusCode::FORBIDDEN, format!("CORS does not allow {what}")))
        };
        let asked = || request.headers().get_all("access-control-request-headers");
        let is_listed = |name: &str| items(&self.headers).any(|it| it.eq_ignore_ascii_case(name));
        if !origin_is_allowed {
            return refuse("this origin");
        } else if !items(&self.methods).any(|allowed| allowed == method) {
            return refuse(&format!("the method {method:?}"));
        } else if self.any_header {
            // `*` would not cover `Authorization`, nor any request with credentials.
            asked().for_each(|names| _ = answer.append("Access-Control-Allow-Headers", names));
        } else if let Some(name) = asked().flat_map(items).find(|name| !is_listed(name)) {
            return refuse(&format!("the field {name:?}"));
        } else if !self.headers.is_empty() {
            answer.set("Access-Control-Allow-Headers", &self.headers);
        }
        answer.set("Access-Control-Allow-Methods", &self.methods);
        answer.set_display("Access-Control-Max-Age", self.max_age);
        Ok(())
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim_ascii).filter(|item| !item.is_empty())
}

fn add(list: &mut String, item: &str) {
    if !items(list).any(|other| other == item) {
        list.extend([if list.is_empty() { "" } else { ", " }, item]);
    }
}

#[track_caller]
fn add_names(list: &mut String, names: impl IntoIterator<Item: AsRef<str>>) {
    for name in names {
        match HeaderName::try_from(name.as_ref()) {
            Ok(name) if name != "*" => add(list, name.as_str()),
            _ => panic!("{:?} is not the name of a field", name.as_ref()),
        }
    }
}

impl<H> fmt::Debug for Cors<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cors").finish_non_exhaustive()
    }
}

//! Calls in one expression: the methods that start a request, and those that read its response.

mod builder;
mod response;
mod url;

use http::Method;

pub use self::builder::RequestBuilder;
pub use self::url::IntoUrl;
use super::Client;

/// Defines the methods that start a request, on a client that has `request`.
macro_rules! request_methods {
    () => {
        /// Starts a GET.
        pub fn get(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::GET, url)
        }

        /// Starts a HEAD.
        pub fn head(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::HEAD, url)
        }

        /// Starts a POST.
        pub fn post(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::POST, url)
        }

        /// Starts a PUT.
        pub fn put(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::PUT, url)
        }

        /// Starts a PATCH.
        pub fn patch(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::PATCH, url)
        }

        /// Starts a DELETE.
        pub fn delete(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::DELETE, url)
        }
    };
}
#[cfg(feature = "blocking")]
pub(super) use request_methods;

/// Calls in one expression. Each gives a [`RequestBuilder`], which is sent when it is awaited.
impl Client {
    request_methods!();

    /// Starts a request with any method.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder<'_> {
        RequestBuilder::new(self, self, method, url)
    }
}

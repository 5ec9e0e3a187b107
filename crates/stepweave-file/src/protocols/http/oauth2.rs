//! Gets an access token by OAuth 2.0's client credentials grant (RFC 6749, section 4.4).

use std::sync::OnceLock;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use stepweave_expr::Value;
use url::{Url, form_urlencoded};

use super::body::RenderedBody;
use super::client::Client;
use super::decode::decode;
use super::interpret::status_line;
use super::request::HttpRequest;
use crate::auth::{Credentials, Grant, LoginError, basic_header, lifetime};
use crate::connector::TransportError;
use crate::headers::{ReadAs, retry_after};
use crate::json::Head;
use crate::mask::Masker;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 500;

pub(crate) struct OAuth2Client {
    client: Client,
    settings: OAuth2Settings,
    masker: Masker,
    /// The way of sending the secret that has worked.
    secret_place: OnceLock<SecretPlace>,
}

pub(crate) struct OAuth2Settings {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: String,
    /// The fields of the request besides its grant type and the client's, such as `scope`.
    pub parameters: Vec<(String, String)>,
}

/// The standard asks every server to take the first, but many take only the second. None may be sent both.
#[derive(Clone, Copy)]
enum SecretPlace {
    Header,
    Body,
}

struct TokenReply {
    head: Head,
    /// Null unless it is JSON.
    body: Value,
}

impl OAuth2Client {
    /// `masker` has the secrets of the file's environment.
    pub fn new(client: Client, settings: OAuth2Settings, mut masker: Masker) -> Self {
        masker.add(&settings.client_secret);
        masker.add(&settings.header());
        Self { client, settings, masker, secret_place: OnceLock::new() }
    }

    pub async fn fetch_token(&self) -> Result<Grant, LoginError> {
        let result = tokio::time::timeout(TIMEOUT, self.negotiate()).await.unwrap_or_else(|_| {
            Err(LoginError::new(format!("got no reply in {}", humantime::format_duration(TIMEOUT)), false))
        });
        result.map_err(|error| {
            let url = &self.settings.token_url;
            let message = format!("POST {}{} {error}", url.origin().ascii_serialization(), url.path());
            let message = self.masker.mask_and_truncate(&message, MAX_MESSAGE_BYTES);
            LoginError { message: message.replace(char::is_control, " "), ..error }
        })
    }

    async fn negotiate(&self) -> Result<Grant, LoginError> {
        let known = self.secret_place.get().copied();
        let mut place = known.unwrap_or(SecretPlace::Header);
        let mut reply = self.request(place).await?;
        if known.is_none() && reply.may_refuse_client() {
            let second = self.request(SecretPlace::Body).await?;
            if !second.may_refuse_client() {
                (place, reply) = (SecretPlace::Body, second);
            }
        }
        let grant = reply.into_grant()?;
        self.secret_place.get_or_init(|| place);
        Ok(grant)
    }

    async fn request(&self, place: SecretPlace) -> Result<TokenReply, LoginError> {
        let failed = |error: TransportError| LoginError {
            is_rejected: matches!(error, TransportError::Rejected(_)),
            ..LoginError::new(error.to_string(), false)
        };
        let reply = self.client.read(&self.settings.request(place), MAX_REPLY_BYTES).await.map_err(failed)?;
        let body = match reply.body {
            Ok(bytes) => decode(&reply.head, &bytes, Some(ReadAs::Json), false).unwrap_or_default(),
            Err(error) if reply.head.status < 300 => return Err(failed(error)),
            Err(_) => Value::Null,
        };
        Ok(TokenReply { head: reply.head, body })
    }
}

impl OAuth2Settings {
    fn header(&self) -> String {
        let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        basic_header(&encoded(&self.client_id), &encoded(&self.client_secret))
    }

    fn request(&self, place: SecretPlace) -> HttpRequest {
        let mut headers = HeaderMap::from_iter([
            (ACCEPT, HeaderValue::from_static("application/json")),
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
        ]);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(&self.parameters);
        match place {
            SecretPlace::Header => {
                let mut value = HeaderValue::try_from(self.header()).expect("it is base64");
                value.set_sensitive(true);
                headers.insert(AUTHORIZATION, value);
            }
            SecretPlace::Body => {
                form.append_pair("client_id", &self.client_id)
                    .append_pair("client_secret", &self.client_secret);
            }
        }
        let body = Some(RenderedBody { bytes: form.finish().into(), source: None });
        HttpRequest { method: Method::POST, url: self.token_url.clone(), given_query: None, headers, body }
    }
}

impl TokenReply {
    fn text(&self, field: &str) -> Option<&str> {
        if let Some(Value::Text(text)) = self.body.field(field) { Some(text) } else { None }
    }

    fn token(&self) -> Option<&str> {
        self.text("access_token").filter(|token| !token.is_empty() && (200..300).contains(&self.head.status))
    }

    /// Whether the server may not have found the client's secret. Servers say that in many ways, some with a 200.
    fn may_refuse_client(&self) -> bool {
        let is_about_grant =
            matches!(self.text("error"), Some("invalid_scope" | "invalid_target" | "unsupported_grant_type"));
        self.token().is_none() && matches!(self.head.status, 200 | 400 | 401 | 403 | 422) && !is_about_grant
    }

    /// Of the body, an error quotes only the standard's two fields, since any other may hold a token.
    fn into_grant(self) -> Result<Grant, LoginError> {
        let status = self.head.status;
        let Some(token) = self.token() else {
            let mut message = format!("answered {}", status_line(status));
            if status < 300 {
                message += " with no `access_token`";
            }
            for text in ["error", "error_description"].into_iter().filter_map(|field| self.text(field)) {
                message += &format!(": {text}");
            }
            let is_permanent = (300..500).contains(&status) && !matches!(status, 408 | 429);
            return Err(LoginError {
                retry_after: retry_after(&self.head.headers),
                ..LoginError::new(message, is_permanent)
            });
        };
        let credentials = Credentials::authorization(&format!("Bearer {token}"))
            .map_err(|_| LoginError::new("gave an `access_token` that no header can hold", true))?;
        // A token whose lifetime cannot be read is still good until it is refused.
        Ok(Grant { credentials, lifetime: lifetime(self.body.field("expires_in")).unwrap_or_default() })
    }
}
